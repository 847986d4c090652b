"""The output of nccl-tests, as versions print it and as jobs log it."""

import json

import pytest

import rankscope
from rankscope._pipeline.readers.nccl_tests import sweeps_in
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import Sweep
from tests.profiles import written
from tests.sweeps import SIZES, nccl_output

TWO_NODES = Sweep("all_reduce", 4, 2, "NVIDIA H100", list(SIZES), [20.1, 120, 10_020])


def read(tmp_path, text, name="out.txt"):
    return sweeps_in(written(tmp_path / name, text.encode()))


def each_line(text, form):
    return "".join(form.format(line) for line in text.splitlines())


@pytest.mark.parametrize(
    "form",
    ["{}\n", "{}\r\n", " 0: {}\n", "[1,0]<stdout>:{}\n", "{}\nn1:9:9 [0] NCCL INFO x\n"],
)
def test_a_jobs_log_gives_the_same_times_as_the_bare_output(tmp_path, form):
    assert read(tmp_path, each_line(nccl_output(2), form)) == [TWO_NODES]


def test_each_test_in_one_log_is_a_sweep(tmp_path):
    found = read(tmp_path, nccl_output(2) + nccl_output(4, op="all_gather"))
    assert [(one.op, one.nodes) for one in found] == [("all_reduce", 2), ("all_gather", 4)]


@pytest.mark.parametrize("op", ["all_reduce", "reduce_scatter"])
def test_the_bus_rate_tells_the_operation_where_the_output_does_not(tmp_path, op):
    assert read(tmp_path, nccl_output(2, op=op, named=False))[0].op == op


def test_an_operation_that_the_rates_leave_open_comes_from_the_files_name(tmp_path):
    text = nccl_output(2, op="all_gather", named=False)
    assert read(tmp_path, text, "alltoall_2n.log")[0].op == "all_to_all"
    with pytest.raises(Unreadable, match="may be of all_gather or all_to_all"):
        read(tmp_path, text)


def test_a_test_that_was_built_without_mpi_is_refused(tmp_path):
    with pytest.raises(Unreadable, match="ran on one rank"):
        read(tmp_path, nccl_output(1, per_node=1) * 4)


def test_the_bus_bandwidth_is_the_one_that_abci_printed(corpus):
    for path in sorted((corpus / "nccl_tests").glob("*.txt")):
        rows = [line.split() for line in path.read_text().splitlines() if " float " in line]
        found = rankscope.open(path, workers=1).table("bandwidth")
        assert found["bytes"].tolist() == [int(row[0]) for row in rows]
        printed = [float(row[6]) for row in rows]
        assert found["busbw_gb_s"].tolist() == pytest.approx(printed, abs=0.006, rel=0.001)


def test_sweeps_from_two_kinds_of_gpu_stay_out_of_a_trainings_forecast(tmp_path):
    (tmp_path / "t.csv").write_text("nodes,ranks,step_s,samples_per_step\n1,2,1,8\n2,4,2,16")
    alone = rankscope.open(tmp_path, workers=1).table("forecast")["step_us"].tolist()
    for nodes, device in ((2, "A100"), (4, "H100")):
        (tmp_path / f"{nodes}.txt").write_text(nccl_output(nodes, 20 / nodes, device=device))
    profile = rankscope.open(tmp_path, workers=1)
    assert profile.table("forecast")["step_us"].tolist() == alone
    assert "mixed_sweeps" in profile.table("notes")["code"].tolist()


def test_a_site_names_the_sweeps_of_its_network(tmp_path, cli):
    (tmp_path / "t.csv").write_text("nodes,ranks,step_s,samples_per_step\n1,2,1,8\n2,4,2,16")
    for nodes in (2, 4):
        (tmp_path / f"{nodes}.txt").write_text(nccl_output(nodes, 20 / nodes))
    (tmp_path / "site.yaml").write_text("nccl_tests: [2.txt, 4.txt]")
    site = f"--site={tmp_path / 'site.yaml'}"
    done = cli("forecast", tmp_path / "t.csv", site, "--nodes=4", "--format=json")
    # The overhead of 1 s and a delay of 24 ms meet a network that is half as fast.
    assert json.loads(done.stdout)[0]["step_us"] == pytest.approx(1e6 + 2 * 1.024e6, rel=0.003)
