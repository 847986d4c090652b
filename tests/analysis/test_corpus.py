"""Real traces from other people's machines, against answers computed independently."""

import gzip
import json
import random

import numpy as np
import pytest

import rankscope
from tests.traces import table, values

PARTS = ["compute_us", "wait_us", "transfer_us", "copy_us", "input_us", "host_us"]


@pytest.fixture(scope="module")
def jobs(corpus):
    profile = rankscope.open(corpus / "torch")
    tables = {
        name: profile.table(name) for name in ("steps", "collectives", "device_time", "groups")
    }
    return lambda name, job: tables[name][tables[name]["run"].str.contains(job)]


@pytest.mark.parametrize(
    ("job", "roles"),
    [
        *((job, {"data"}) for job in ("a100_nccl", "resnet_ddp", "resnet_mi300", "v100_large")),
        # Recommenders reduce their dense gradients, and trade embeddings through all-to-alls.
        *((job, {"data", "unknown"}) for job in ("dlrm", "2_ranks_of_128", "a100_rank_3")),
        ("b200_inference", {"tensor"}),
        ("cpu_only", {"unknown"}),
        *((job, set()) for job in ("diffusion", "vllm", "qwen")),
    ],
)
def test_the_roles_of_real_groups(jobs, job, roles):
    assert set(jobs("groups", job)["role"]) == roles


def test_device_time_is_right_for_every_file(corpus):
    answers = json.loads((corpus / "torch" / "device_time.json").read_text())
    assert len(answers) == len(list(corpus.glob("torch/*/*.gz")))
    for file, answer in answers.items():
        rows = table("device_time", corpus / file).to_dict("records")
        assert len(rows) == (answer is not None), file
        for column in (answer or {}).keys() - {"device_events"}:
            assert rows[0][column] == pytest.approx(answer[column], rel=0, abs=0.0015), file


def test_each_part_of_a_real_step_equals_a_count_of_its_microseconds(corpus, jobs):
    """Paints rank 0's events on a line of microseconds, the first part over the later ones."""
    path = corpus / "torch" / "resnet_ddp_rccl_4_ranks" / "rank0.json.gz"
    events = [
        e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in e
    ]

    def chosen(categories, word=""):
        return [e for e in events if e.get("cat") in categories and word in e["name"]]

    marks = chosen({"user_annotation"}, "ProfilerStep#")
    first, last = min(e["ts"] for e in marks), max(e["ts"] + e["dur"] for e in marks)
    line = np.full(round(last - first), "host", object)
    layers = {
        "input": chosen({"user_annotation"}, "DataLoader"),
        "copy": chosen({"gpu_memcpy", "gpu_memset"}),
        "communication": chosen({"kernel"}, "nccl"),
        "compute": [e for e in chosen({"kernel"}) if "nccl" not in e["name"]],
    }
    for part, own in layers.items():
        for event in own:
            start = event["ts"] - first
            line[max(round(start), 0) : max(round(start + event["dur"]), 0)] = part

    found = jobs("steps", "resnet_ddp_rccl_4_ranks").query("rank == 0")[PARTS].sum()
    found["communication_us"] = found["wait_us"] + found["transfer_us"]
    for part in (*layers, "host"):
        assert found[f"{part}_us"] == pytest.approx((line == part).sum(), rel=0.02), part


def test_steps_follow_a_device_that_runs_behind_its_host(jobs):
    steps = jobs("steps", "resnet_mi300_shapes")
    assert steps["step_us"].tolist() == pytest.approx([19_000] * 3, abs=500)
    assert (steps["host_us"] < 500).all()


def test_rank_3_is_last_in_every_collective_of_the_resnet_job(jobs):
    collectives = jobs("collectives", "resnet_ddp_rccl_4_ranks")
    assert values(collectives, "last_rank") == [3] * 21
    assert collectives["op"].value_counts().to_dict() == {"all_reduce": 15, "broadcast": 6}


def test_sizes_are_found_in_old_and_new_layouts(jobs):
    # 394,241 floats in the operator's shapes; 201,088 bfloat16s gathered from 8 ranks.
    assert 1_576_964 in values(jobs("collectives", "dlrm_v100"), "bytes")
    assert ("all_gather", 402_176) in values(jobs("collectives", "b200"), "op", "bytes")
    assert set(values(jobs("collectives", "v100_large"), "bytes")) == {None}


def test_of_two_thinned_traces_only_kernels_that_end_together_are_matched(jobs):
    collectives = jobs("collectives", "2_ranks_of_128")
    matched = collectives[collectives["ranks_found"] == 2]
    assert values(matched, "transfer_us") == [57_924, 8_370, 42_496, 13_838, 62_163]


@pytest.mark.parametrize("job", ["resnet_ddp_rccl_4_ranks", "dlrm_v100_8_ranks"])
@pytest.mark.parametrize("seed", range(2))
def test_skewed_clocks_are_recovered(corpus, jobs, tmp_path, job, seed):
    chance, expected = random.Random(seed), []
    for rank, path in enumerate(sorted((corpus / "torch" / job).iterdir())):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        events = [event for event in trace["traceEvents"] if event["ph"] == "X"]
        if rank == 0:
            first = min(event["ts"] for event in events)
            middle = (first + max(event["ts"] + event["dur"] for event in events)) / 2
        offset, drift = chance.uniform(-5e6, 5e6), chance.uniform(-100e-6, 100e-6)
        for event in events:
            event["ts"] += offset + drift * (event["ts"] - first)
            event["dur"] *= 1 + drift
        expected.append(offset + drift * (middle - first))
        (tmp_path / path.stem).write_text(json.dumps(trace | {"traceEvents": events}))

    ranks = table("ranks", tmp_path)
    misses = (ranks["clock_offset_us"] - [offset - expected[0] for offset in expected]).abs()
    assert (misses <= 20).all()
    assert (misses <= ranks["clock_error_us"]).all()
    before, after = jobs("collectives", job), table("collectives", tmp_path)
    clear = (before["lead_us"] > 20).to_numpy()
    assert clear.sum() >= 6
    assert values(after[clear], "last_rank") == values(before[clear], "last_rank")


def test_tensorflow_device_work_is_counted_once(corpus):
    path = corpus / "tf_timeline" / "tensorflow_profiling__GPU_timeline_02_step_1.json"
    events = json.loads(path.read_text())["traceEvents"]
    # pid 5 is "/gpu:0/stream:all" and 9 "/gpu:0/memcpy": the lists that the reader does not use.
    expected = {
        kind: sum(event["dur"] for event in events if event["ph"] == "X" and event["pid"] == pid)
        for kind, pid in (("compute", 5), ("memory", 9))
    }
    assert table("kernels", path).groupby("kind")["total_us"].sum().to_dict() == expected


@pytest.mark.parametrize("name", ["CPU_timeline_02_step_1", "GPU_timeline_03_merged_5_runs"])
def test_the_other_tensorflow_timelines_have_their_products(corpus, name):
    kernels = table("kernels", corpus / "tf_timeline" / f"tensorflow_profiling__{name}.json")
    assert kernels["name"].iloc[0] == "MatMul"


def test_a_real_horovod_timeline_gives_its_phases(corpus):
    (path,) = (corpus / "horovod").iterdir()
    phases = table("horovod", path).set_index("phase")
    assert phases.loc["NEGOTIATE_BROADCAST", "calls"] == path.read_text().count("NEGOTIATE_BROAD")
