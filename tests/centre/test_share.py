"""What `share` takes over from a campaign, and what it leaves."""

import json

import pytest

from rankscope.errors import RankscopeError
from tests.advice.counted import counted_run, loader
from tests.centre.dumps import job, report, run, write
from tests.traces import Trace, write_campaign

PRIVATE = {
    "command": ["python", "/home/ada/quarks.py", "--password=hunter2"],
    "config": "dataset=patients",
    "parameters": {"dataset": "patients"},
    "site": "adas-site",
    "reason": "see /scratch/ada",
    "last_lines": "Dear ada",
}


def share(*sources, out):
    run("share", *sources, "--out", out, "--workers=1")
    return json.loads(out.read_text())["studies"]


@pytest.fixture
def campaign(tmp_path):
    """Two ranks wait for input in half of each of 22 steps of 200 ms, in a run of 44 s."""
    record = {"job_id": "7", "cluster": "alpha", "wall_s": 44, "stops_early": True} | PRIVATE
    slow = counted_run(*[{"input": 100} | loader()] * 2, **record)
    return write_campaign(tmp_path / "adas-campaign", {"adas-run": slow})


def test_a_summary_has_the_finding_and_nothing_of_its_owner(campaign, tmp_path):
    (study,) = share(campaign, out=tmp_path / "summary.json")
    (size,) = study["sizes"]
    assert [(one["rule"], one["saving_share"]) for one in size["findings"]] == [("slow_input", 0.5)]
    assert (size["step_us"], size["runs"][0]["outside_steps_s"]) == (200_000, 39.6)
    text = (tmp_path / "summary.json").read_text()
    private = ["ada", "quarks", "hunter2", "patients", "train.py", "n1", "/"]
    assert [word for word in private if word in text] == []
    assert len(text) < 2000


def test_a_campaign_its_store_and_its_summary_give_the_same_and_count_once(campaign, tmp_path):
    share(campaign, out=tmp_path / "summary.json")
    run("merge", campaign, "--out", tmp_path / "store.h5", "--workers=1")
    dump = write(tmp_path, [job(7, hours=45 / 3600, gpus=2)])
    each = [campaign, tmp_path / "store.h5", tmp_path / "summary.json"]
    for sources in [*([source] for source in each), each, [tmp_path]]:
        run("allocation", *sources, "--sacct", dump, "--out", tmp_path / "out", "--workers=1")
        (row,) = report(tmp_path / "out" / "physics")["tables"]["causes"]
        assert (row["workloads"], row["gpu_hours"] * 3600) == (1, pytest.approx(2 * 22 * 0.1))


def test_each_size_has_its_own_findings(tmp_path):
    runs = {
        "small": counted_run({"gc": 25}, job_id="1"),
        "large": counted_run(*[{"input": 100} | loader()] * 2, job_id="2"),
    }
    (study,) = share(write_campaign(tmp_path / "c", runs), out=tmp_path / "summary.json")
    first = [(s["runs"][0]["job_id"], s["findings"][0]["cause"]) for s in study["sizes"]]
    assert first == [("1", "garbage_collection"), ("2", "input_pipeline")]


def test_horovod_is_set_against_ddp_only_for_the_same_model_and_batch(tmp_path):
    def measured(framework, step_ms, samples=8, **parameters):
        mark = {"ddp": "DistributedDataParallel.forward", "horovod": "HorovodAllreduce"}[framework]
        parameters |= {"framework": framework}
        return {
            "config": str(parameters),
            "parameters": parameters,
            "steps_ms": [[step_ms - 1, step_ms + 1] * 10],
            "samples": samples,
            "traces": [Trace().step(1, 0, 100).operator(mark, 10, 20)],
        }

    runs = [measured("ddp", 100, width="1"), measured("horovod", 125, width="1")]
    runs += [measured("ddp", 300, width="2"), measured("horovod", 50, samples=2, width="2")]
    folder = write_campaign(tmp_path / "c", {f"r{at}": one for at, one in enumerate(runs)})
    run("guidelines", folder, "--out", tmp_path / "out", "--workers=1")
    (row,) = report(tmp_path / "out")["tables"]["frameworks"]
    assert (row["pairs"], row["speedup"], row["ddp_faster"]) == (1, 0.8, 1)


@pytest.mark.parametrize(
    ("job", "kind", "hardware"),
    [
        ("resnet50_v100_2021_format", "convolutional", "V100"),
        ("qwen_h100_shapes", "transformer", "H100"),
    ],
)
def test_traces_from_elsewhere_give_their_workload_and_gpu(corpus, tmp_path, job, kind, hardware):
    (study,) = share(corpus / "torch" / job, out=tmp_path / "summary.json")
    assert (study["workload"], hardware in study["hardware"]) == (kind, True)
    done = run("guidelines", tmp_path / "summary.json", "--out", tmp_path / "out")
    assert "1 run of unknown length" in done.stderr
    rows = report(tmp_path / "out")["tables"]["recommendations"]
    assert {row["rank_hours"] for row in rows} == {None}


def test_only_an_earlier_summary_is_replaced(campaign, tmp_path):
    out = tmp_path / "summary.json"
    assert share(campaign, out=out) == share(campaign, out=out)
    out.write_text("a thesis")
    with pytest.raises(RankscopeError, match="is no summary"):
        share(campaign, out=out)
    assert out.read_text() == "a thesis"


def test_a_campaign_without_steps_has_nothing_to_share(tmp_path):
    failed = write_campaign(tmp_path / "c", {"r": {"ranks": 2, "state": "failed"}})
    with pytest.raises(RankscopeError, match="nothing to share"):
        share(failed, out=tmp_path / "summary.json")
    assert not (tmp_path / "summary.json").exists()
