"""The case study's job, under the real profilers."""

import doctest
import os
import sys
from pathlib import Path

import pytest
import torch
import yaml

from rankscope.workflows import case_study
from tests.nsys_tool import path_with_nsys
from tests.traces import table

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_fix_gives_the_same_samples(tmp_path):
    files = case_study.write_shards(tmp_path, per_file=3, side=4)
    whole, mapped = (case_study.Shards(files, 3, mapped) for mapped in (False, True))
    assert len(whole) == len(mapped) == 6
    for index in range(6):
        assert all(map(torch.equal, whole[index], mapped[index]))
    assert not torch.equal(whole[0][0], whole[3][0])


def test_three_profilers_lead_to_the_reads(cli, tmp_path, monkeypatch):
    campaign = yaml.safe_load((ROOT / "workflows" / "case_study.yaml").read_text())
    campaign["matrix"] = {"ranks": [1], "reading": ["whole"]}
    campaign |= {"workdir": str(ROOT / "workflows"), "batch_size": 16}
    campaign["window"] = {"warmup": 1, "timed": 2, "profiled": 2}
    (tmp_path / "case.yaml").write_text(yaml.safe_dump(campaign))
    path = f"{Path(sys.executable).parent}{os.pathsep}{path_with_nsys()}"
    variables = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = cli("run", "case.yaml", "--site=local", "--out=case", env=variables, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    trees = table("drilldown", tmp_path / "case").set_index("node").groupby("profiler")
    python, traced, system = map(trees.get_group, ("cprofile", "torch", "nsys"))
    assert python[python["name"].str.startswith("__getitem__ (case_study.py")]["calls"].item() == 16
    loader = traced[traced["name"].str.startswith("enumerate(DataLoader)")].iloc[0]
    assert loader["cprofile_us"] > 0
    reads = system[system["name"] == "read"].iloc[0]
    assert reads["calls"] >= 16
    # Without CUDA, torch names nothing to nsys, so the system calls lie right below their thread.
    assert system.loc[reads["parent"], "name"] == "Main thread and autograd"
    convolutions = traced[traced["name"].str.endswith("(Conv2d)")]
    assert (convolutions["backward_host_us"] > 0).sum() == 13

    # The page's own examples, up to those that need the fixed job.
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "guides" / "case-study.md").read_text().partition("## The fix")[0]
    examples = doctest.DocTestParser().get_examples(page.replace("-r2-", "-r1-"))
    assert len(examples) == 7
    exec("".join(example.source for example in examples), {})
