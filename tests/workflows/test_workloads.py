import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from PIL import Image

from rankscope.workflows import examples, resnet, vgg

pytestmark = pytest.mark.slow

WORKFLOWS = Path(__file__).parents[2] / "workflows"


def first_loss(*command):
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output([*command, "--steps=2"], env=variables, text=True, timeout=280)
    (loss,) = re.findall(r"step 0: loss (\d+\.\d+)", output)
    return float(loss)


@pytest.fixture
def image_folder(tmp_path):
    for name, colour in [("blue", (0, 0, 255)), ("red", (255, 0, 0))]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").touch()
        for number in range(2):
            Image.new("RGB", (50, 40), colour).save(tmp_path / name / f"{number}.png")
    return tmp_path


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_full_size_models_have_the_published_numbers_of_parameters():
    with torch.device("meta"):
        assert parameters(vgg.vgg16(1000, 64, 224, 4096)) == 138_357_544
        stem = [resnet.convolution(3, 64, 7, 2)]
        assert parameters(resnet.resnet(1000, 64, [3, 4, 6, 3], stem)) == 25_557_032


def test_an_image_folder_gives_scaled_pixels_and_a_class_for_each_sub_folder(image_folder):
    dataset, classes = examples.images(image_folder, full_size=False)
    pixels, label = dataset[2]
    assert (len(dataset), classes, label) == (4, 2, 1)
    assert pixels.shape == (3, 32, 32)
    assert pixels[:, 0, 0].tolist() == [1, -1, -1]


def test_a_folder_without_images_is_named(tmp_path):
    with pytest.raises(SystemExit, match="no images"):
        examples.images(tmp_path, full_size=False)


def test_text_targets_are_the_next_bytes(tmp_path):
    (tmp_path / "text").write_text("abcdefgh")
    dataset = examples.tokens(tmp_path / "text", length=3, vocabulary=256)
    assert len(dataset) == 2
    assert [bytes(part.tolist()) for part in dataset[1]] == [b"def", b"efg"]


def test_vgg_trains_on_an_image_folder(image_folder):
    loss = first_loss(
        sys.executable, WORKFLOWS / "vgg.py", "--data", image_folder, "--batch-size=4"
    )
    assert loss == pytest.approx(0.69, abs=0.2)  # ln 2, for two classes


def test_the_transformer_trains_as_a_module():
    loss = first_loss(sys.executable, "-m", "rankscope.workflows.transformer")
    assert loss == pytest.approx(5.55, abs=0.5)  # ln 256


@pytest.mark.skipif(find_spec("horovod") is None, reason="needs tools/install-horovod")
def test_resnet_trains_on_two_horovod_ranks():
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", "2"]
    loss = first_loss(*mpiexec, sys.executable, WORKFLOWS / "resnet.py", "--framework=horovod")
    assert loss == pytest.approx(2.3, abs=0.5)  # ln 10
