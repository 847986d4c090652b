"""The GPU's kernels without a GPU: in Triton's interpreter, and through its compilers."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._analysis.kernels.tiles import gpu
from rankscope._base.aten.tiles import GpuTile, Product
from tests.fusion.test_tiles import A100, AMD, NVIDIA

torch = pytest.importorskip("torch")
from rankscope._pipeline.trials.fusion.graph import CannotRebuild  # noqa: E402
from rankscope._pipeline.trials.fusion.search import figures, gpu_code, handover  # noqa: E402
from rankscope._pipeline.trials.fusion.search import triton_epilogue as epilogue  # noqa: E402
from tests.fusion.products import CASES, problem_of, r  # noqa: E402

pytestmark = pytest.mark.slow
TRITON = Path(sys.prefix, "with-triton")
TILE = GpuTile(128, 64, 32, 4, 3)


def with_triton(folder, interprets):
    if not TRITON.exists():
        pytest.skip("Triton is not in .venv/with-triton: see requirements-triton.txt")
    env = os.environ | {"PYTHONPATH": str(TRITON), "TRITON_CACHE_DIR": str(folder)}
    env |= {"TRITON_INTERPRET": str(int(interprets)), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.fusion.with_triton", folder]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    return with_triton(tmp_path_factory.mktemp("interpreted"), interprets=True)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_computes_what_was_recorded(interpreted, name):
    assert interpreted[name] == "right"


def test_a_tile_that_triton_refuses_is_dropped(interpreted):
    assert interpreted["entered"] == [[32, 32, 32, 4, 2]]
    assert ["power of 2" in fault for fault in interpreted["dropped"]] == [True]


def test_a_kernel_compiles_for_matrix_cores_in_the_shared_memory_expected(tmp_path):
    built, product = with_triton(tmp_path, interprets=False), Product(1, 392, 64, 576, 2, 0)
    assert built["80"][0] == gpu.shared_bytes(product, NVIDIA, TILE)
    assert built["90"][0] >= gpu.shared_bytes(product, NVIDIA, TILE)
    assert built["gfx942"][0] == gpu.shared_bytes(product, AMD, TILE._replace(stages=2))
    for arch, words in {
        "80": "mma.sync cp.async",
        "90": "wgmma cp.async",
        "gfx942": "v_mfma",
    }.items():
        assert all(word in built[arch][1] for word in words.split())


@given(st.lists(st.sampled_from([1, 2, 3, 4]), min_size=4, max_size=4), st.randoms())
def test_a_reshaped_index_names_the_same_element(factors, random):
    rows, columns = factors[0] * factors[1], factors[2] * factors[3]
    random.shuffle(factors)
    shape = (factors[0], factors[1] * factors[2], factors[3])
    values = torch.arange(rows * columns).view(shape).mT.contiguous().mT
    index = epilogue.reshaped(
        ((epilogue.Digit("m", rows),), (epilogue.Digit("n", columns),)), shape
    )
    code, stored = epilogue.offset(index, values.stride()), values.mT.flatten().tolist()
    found = [stored[eval(code, {"m": m, "n": n})] for m in range(rows) for n in range(columns)]
    assert found == list(range(rows * columns))


def test_an_operator_without_triton_code_is_named(tmp_path):
    problem = problem_of(tmp_path, lambda x, w: (x @ w).erfc(), r(4, 4), r(4, 4))
    with pytest.raises(CannotRebuild, match="no Triton code for erfc"):
        gpu_code.source(problem, TILE)


def test_a_gpus_figures_come_from_triton_and_torch(tmp_path, monkeypatch):
    limits = {"max_shared_mem": 163 << 10, "max_num_regs": 65536, "warpSize": 32}
    utils = SimpleNamespace(get_device_properties=lambda _: limits | {"sm_clock_rate": 1_410_000})
    runtime = SimpleNamespace(driver=SimpleNamespace(active=SimpleNamespace(utils=utils)))
    device = SimpleNamespace(major=8, minor=0, multi_processor_count=108)
    device.max_threads_per_multi_processor, device.shared_memory_per_multiprocessor = (
        2048,
        164 << 10,
    )
    problem = problem_of(tmp_path, *CASES["linear"])
    monkeypatch.setitem(sys.modules, "triton.runtime", runtime)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: device)
    monkeypatch.setattr(figures, "interleave", lambda *_: [[2000, 1000], [24]])
    found = figures.of_gpu(problem, gpu_code.product_of(problem))
    assert (found.properties, found.clock_hz) == (A100, 1.41e9)
    assert (found.flop_s, found.bytes_s) == pytest.approx((2e3 * 4096**3, 2**20 * 1e6))


def test_a_kernel_in_tf32_steps_aside_once_a_script_forbids_that(tmp_path, monkeypatch):
    problem = replace(problem_of(tmp_path, *CASES["batch_norm"]), device="cuda")
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA A100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 0))
    assert 'input_precision="tf32"' in gpu_code.source(problem, TILE)
    text = handover.module_text(problem, "prepare = max", TILE, tuple(TILE), "")
    module = handover.load(text, tmp_path / "kernel.py")
    assert module.why_not(*problem.inputs) == "images is on cpu"
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert module.why_not(*problem.inputs) == "it was tuned with TF32 at True"
