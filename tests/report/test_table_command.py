import csv
import io
import json
import subprocess
import sys

import pytest

import rankscope
from rankscope._analysis.tables.registry import TABLES
from tests.traces import DAMAGED, Trace, write_campaign

PROMISED = {
    "runs": "config profiler repeat state reason job_id step_source overhead_share",
    "ranks": "rank host world_size clock_offset_us clock_error_us",
    "device_time": "rank device span_us compute_us comm_us exposed_comm_us exposed_memory_us "
    "idle_us",
    "steps": "rank step step_us compute_us wait_us transfer_us copy_us input_us host_us",
    "kernels": "name kind calls total_us mean_us max_us",
    "collectives": "step group seq op bytes group_size last_rank wait_us transfer_us busbw_gb_s",
    "scaling": "config mode ranks nodes step_us low_us high_us samples_per_s speedup efficiency",
}


@pytest.fixture(scope="module")
def full_and_empty(tmp_path_factory):
    runs = {"dead": {"state": "failed", "ranks": 2}}
    nothing = write_campaign(tmp_path_factory.mktemp("nothing") / "c", runs)
    return rankscope.open(DAMAGED), rankscope.open(nothing)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_has_its_columns_with_rows_or_without(name, full_and_empty):
    promised = ["run", *PROMISED.get(name, "").split()]
    full, empty = (profile.table(name) for profile in full_and_empty)
    assert list(full.columns)[: len(promised)] == promised
    assert full.dtypes.equals(empty.dtypes)


def test_json_has_null_for_what_was_not_measured(cli):
    done = cli("table", "collectives", DAMAGED / "minified_rank_2_missing", "--format", "json")
    first = json.loads(done.stdout)[0]
    assert (first["wait_us"], first["last_rank"], first["bytes"]) == (None, None, None)
    assert (first["group_size"], first["transfer_us"]) == (4, 400)
    assert "warning" in done.stderr


def test_names_stay_text_in_csv_and_on_a_terminal(cli, tmp_path):
    names = ["=1+1", " @SUM(A1)", 'a,"b"\nc', "a\r=2", "\x1b[2Jgone"]
    trace = Trace()
    for at, name in enumerate(names):
        trace.kernel(name, 0, 100 - at)
    path = trace.write(tmp_path)
    rows = csv.DictReader(io.StringIO(cli("table", "kernels", path, "--format", "csv").stdout))
    assert [row["name"] for row in rows] == ["'=1+1", "' @SUM(A1)", 'a,"b"\nc', "a =2", names[-1]]
    text = cli("table", "kernels", path).stdout
    assert "\x1b" not in text
    assert text.count("\n") == 1 + len(names)


def test_a_misspelt_table_gets_the_nearest_name(cli):
    done = cli("table", "kernals", DAMAGED / "clean.json")
    assert done.returncode == 2
    assert "Did you mean kernels?" in done.stderr


def test_reporting_imports_neither_torch_nor_mpi_nor_a_cluster(tmp_path):
    script = (
        "import sys, pathlib; from rankscope._app.report import publish;"
        "publish([pathlib.Path(sys.argv[1])], pathlib.Path(sys.argv[2]));"
        "print({'torch', 'mpi4py', 'submitit', 'distributed'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, DAMAGED / "clean.json", tmp_path]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "set()"
