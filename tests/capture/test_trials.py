"""The changes of `verify`, as a real training sees them from inside."""

import json
import os
import sys
from importlib.util import find_spec

import pytest

from rankscope._pipeline.capture.cores import share_of

pytestmark = pytest.mark.slow

EXACT = {
    "loader": {"num_workers": 2, "persistent_workers": True},
    "ddp": {"bucket_cap_mb": 3, "find_unused_parameters": False},
    "accumulation": 2,
    "threads": 2,
    "gc": 12345,
    "no_anomaly_detection": True,
    "variables": {"GLOO_SOCKET_IFNAME": "lo", "NCCL_P2P_DISABLE": None},
}


@pytest.fixture(scope="module")
def tried(capture):
    """What rank 0 has seen, with all ranks under `ranks` and what capture claims as `applied`."""

    def run(changes, *arguments, ranks=1):
        settings = {"profiler": "none", "stop": False, "changes": changes}
        # Under pytest, tools/quick_imports would freeze objects as the change `gc` does.
        settings["env"] = {"CUDA_VISIBLE_DEVICES": ""} | (
            {"PYTEST_VERSION": ""} if ranks > 1 else {}
        )
        job = capture("changed.py", *arguments, ranks=ranks, **settings)
        assert job.codes == [0] * ranks
        seen = dict(map(json.loads, job.stdout.splitlines()))
        applied = job.record()["context"]["changes_applied"]
        return seen[0] | {"ranks": seen, "applied": applied}

    return run


@pytest.fixture(scope="module")
def unchanged(tried):
    return tried({}, "--own-hook", "--search", ranks=2)


@pytest.fixture(scope="module")
def changed(tried):
    return tried(EXACT | {"bind": 2}, "--own-hook", "--search", ranks=2)


def test_a_run_without_changes_is_as_the_script_wrote_it(unchanged):
    assert unchanged["applied"] == []
    assert unchanged["workers"] == [[-1, 3]] * 20
    assert unchanged["reductions"] == [2] * 10
    assert (unchanged["threads"], unchanged["anomaly"], unchanged["gc"][1]) == (3, True, False)


def test_exact_changes_take_hold_and_train_to_the_same_weights(changed, unchanged):
    assert set(changed["applied"]) >= set(EXACT)
    assert changed["bucket_bytes"] == 3 * 2**20
    assert (unchanged["searches"], changed["searches"]) == (True, False)
    assert (changed["threads"], changed["anomaly"], changed["gc"]) == (2, False, [12345, True])
    assert changed["samples"] == list(range(20))
    assert changed["weights"] == pytest.approx(unchanged["weights"], rel=1e-5)
    assert changed["weights"] == changed["ranks"][1]["weights"]


def test_workers_replace_a_positional_argument_and_keep_their_one_thread(changed):
    assert changed["workers"] == [[0, 1], [1, 1]] * 10


def test_gradients_are_reduced_once_a_step_when_the_steps_are_known(changed):
    assert changed["reductions"] == [2] * 3 + [1] * 7


def test_a_short_step_at_the_end_of_an_epoch_keeps_its_reduction(tried):
    seen = tried({"accumulation": 2}, "--own-hook", "--epoch=11", "--short-step=5")
    assert (seen["applied"], seen["reductions"]) == (["accumulation"], [2] * 3 + [1] * 7)


def test_ranks_are_bound_to_their_own_halves_of_the_cores(changed):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    first, second = (changed["ranks"][rank]["cores"] for rank in (0, 1))
    assert [first, second] == [share_of(cores, rank, 2) for rank in (0, 1)]
    assert not set(first) & set(second)


@pytest.fixture(scope="module")
def approximate(tried):
    changes = {"autocast": "bfloat16", "compress": True, "fused_optimizer": True, "tf32": True}
    changes |= {"loader": {"prefetch_factor": 4, "pin_memory": True}, "ddp": {"static_graph": True}}
    return tried(changes, "--workers=2")


def test_changes_to_the_arithmetic_take_hold_and_tf32_needs_a_gpu(approximate):
    assert approximate["applied"] == ["autocast", "compress", "ddp", "fused_optimizer", "loader"]
    assert approximate["computed_in"] == "torch.bfloat16"
    assert approximate["returned"] == "torch.float32"
    assert approximate["sent_as"] == "torch.float16"
    assert approximate["fused"] is approximate["static_graph"] is True


def test_a_longer_queue_cannot_fill_during_the_first_steps(approximate):
    """Two workers with one batch each at first, and with four later."""
    assert approximate["ahead"][0] == 2
    assert approximate["ahead"][-7:] == [8] * 7
    assert approximate["samples"] == list(range(20))


def test_what_finds_nothing_to_change_is_not_claimed(tried):
    changes = {
        "loader": {"num_workers": 2, "persistent_workers": True},
        "ddp": {"find_unused_parameters": False},
        "compress": True,
        "accumulation": 2,
        "variables": {"SET_BY_THE_SCRIPT": None},
        "bind": 1,
        "threads": 3,
    }
    seen = tried(changes, "--stream", "--own-hook", "--short-step=5")
    assert seen["applied"] == []
    assert seen["samples"] == list(range(19))
    assert seen["reductions"] == [2, 2, 2, 1, 1, 0, 2, 2, 2, 2]


def test_the_model_is_compiled_and_pinning_needs_a_gpu(tried, unchanged):
    seen = tried({"compile": "default", "loader": {"pin_memory": True}})
    assert (seen["applied"], unchanged["graphs"]) == (["compile"], 0)
    assert seen["graphs"] > 0


@pytest.mark.parametrize(("case", "held"), [("keep", ["compile", "fused_optimizer"]), ("undo", [])])
def test_a_change_counts_only_if_it_has_an_effect_in_the_steps(capture, case, held):
    changes = {"compile": "default", "fused_optimizer": True}
    job = capture("undoing.py", case, profiler="none", changes=changes)
    assert (job.codes, job.record()["context"]["changes_applied"]) == ([0], held)


@pytest.mark.skipif(find_spec("horovod") is None, reason="needs tools/install-horovod")
def test_horovod_takes_compression_and_the_variables_that_trials_set(capture):
    """Cycles of 200 ms find a step's gradients ready together, and only a threshold parts them."""
    variables = {"HOROVOD_CYCLE_TIME": "200", "HOROVOD_FUSION_THRESHOLD": "0"}
    job = capture(
        "horovod_slow_rank.py",
        launcher=["mpiexec", "-n", "2", sys.executable],
        env=variables,
        changes={"compress": True, "variables": variables},
        horovod_timeline=True,
    )
    record = job.record()
    assert record["context"]["changes_applied"] == ["compress", "variables"]
    sizes = {span["bytes"] for span in record["spans"] if span["kind"] == "collective"}
    assert sizes == {2 * count for count in (64 * 256, 256, 256 * 4, 4)}
    assert sum(step["duration_ns"] for step in record["steps"][2:]) > 4 * 200e6
    timeline = next(job.folder.glob("*timeline*")).read_text()
    assert "ALLREDUCE" in timeline
    assert "FUSION_BUFFER" not in timeline
