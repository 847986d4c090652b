import json
import subprocess
import sys
from pathlib import Path

import pytest

from rankscope._pipeline.capture.steps import Cycle


@pytest.fixture(scope="module")
def found():
    script = Path(__file__).parent / "scripts" / "loops.py"
    return json.loads(subprocess.check_output([sys.executable, script], timeout=280))


@pytest.mark.parametrize(
    ("loop", "samples"),
    [
        ("accumulation", [15, 15, 15, 15]),
        ("accumulation_with_a_batch_loaded_ahead", [15, 15, 15, 15]),
        ("all_forward_then_all_backward", [15, 15, 15, 15]),
        ("short_last_batch", [5, 5, 5, 2]),
        *(
            (loop, [5, 5, 5, 5])
            for loop in [
                "two_optimizers",
                "one_call_per_sub_group",
                "subclass_calls_super",
                "step_before_any_work",
                "overflow",
                "closure",
                "optimizer_in_backward",
                "gan_with_loader",
                "recomputation",
                "validation_transforms_and_loss",
                "model_on_another_thread",
                "nested_keywords",
                "time_major_with_loader",
                "flattened_images",
                "views_with_loader",
                "frames_folded_by_the_loader",
                "two_passes_over_a_batch",
                "lazy_model",
                "torchscript",
                "compiled_model",
                "compiled_in_place",
                "compiled_optimizer",
            ]
        ),
    ],
)
def test_each_iteration_is_one_step_with_its_samples(found, loop, samples):
    assert found[loop] == samples


@pytest.mark.parametrize(
    "loop",
    [
        "gan_without_loader",
        "time_major_without_loader",
        "time_major_by_hand",
        "frames_without_loader",
        "loader_of_single_clips",
        "siamese",
        "unbatched",
        "no_modules",
        "compiled_step",
    ],
)
def test_samples_are_not_guessed(found, loop):
    assert found[loop] == [None, None, None, None]


def step_ends(calls):
    """The indices of the calls that end a step. A capital letter is a call after work."""
    cycle, ends = Cycle(), []
    for index, call in enumerate(calls):
        verdict = cycle.feed(ord(call.lower()), call.isupper())
        ends += [index - 1] * verdict.ended_before + [index] * verdict.ends
    return ends


def test_a_critic_updated_several_times_per_generator_update_is_one_step():
    assert step_ends("DGDDDGDDDG") == [1, 5, 9]


def test_steps_go_on_when_another_optimizer_takes_over():
    assert step_ends("AA" + "B" * 19) == [0, 1, 18, 19, 20]
