"""Every real file of the corpus, against its tool's own figures."""

import csv
import json
import pstats
import re
import shutil
import subprocess
from collections import Counter, defaultdict

import pytest

import rankscope
from tests.traces import table, values

FOLDERS = ("vtune", "gprof", "callgrind", "cprofile", "horovod")
NO_PROFILE = {
    "vtune/CXLMemSim__llama_vtune.txt": "summary without a list of functions",
    "vtune/parallel__matrix_naive_uarch_summary.csv": "summary without a list of functions",
    "vtune/pdp_jacobi__laplace_mp_1024_10000_16.txt": "summary without a list of functions",
    "vtune/perf-analysis__hpc-performance_summary.csv": "summary without a list of functions",
    "vtune/hpc-test__slurm-5415.out": "VTune failed.*cannot recognize the processor",
    "gprof/gprof2dot__issue88.prof": "no time accumulated",
    "callgrind/gprof2dot__empty.callgrind": "no costs in it",
}
VTUNE_TABLES = [
    "vtune/llm-hpc-project__hpcg_vtune_hotspots_new.csv",
    "vtune/tachep2024finalproject__hotspots.csv",
    "vtune/vtune-plot__advanced-hotspots.csv",
    "vtune/inferno__topdown.csv",
]
# The costliest function, its seconds and its calls, and the total, as they are printed.
PRINTED = {
    "vtune/tachep2024finalproject__hotspots.txt": ("dotprod", 0.56, None, 0.956),
    "vtune/perf-analysis__hotspots_summary.csv": (
        "PageRankPullGS._omp_fn.1", 17.021254, None, 36.389944
    ),
    "gprof/gprof2dot__gnu1.prof": ("find_char_unquote", 0.06, 23480, 0.33),
    "gprof/gprof2dot__gnu2.prof": ("write", 0.66, 131073, 1.93),
    "gprof/gprof2dot__ibm.prof": (".fft", 0.59, 1024, 1.17),
    "gprof/gprof2dot__darwin.prof": ("_moncount", 0.38, None, 1.21),
}  # fmt: skip
CALLGRIND = [
    f"callgrind/gprof2dot__{name}.callgrind" for name in ("bool", "issue35", "googlecode-issue98")
]
LOG = "vtune/umd-714-project__lbm_vtune_hotspot_intel_mpi.out"
PSTATS = "cprofile/hatchet__cprofile-cycle.pstats"
TIMELINE = "horovod/tf-logs__horovod_timeline_72f32f9.json"


def summed(path, column="self_cost"):
    return table("hotspots", path).groupby("function")[column].sum().to_dict()


def test_no_file_is_left_out_here(corpus):
    found = {f"{name}/{path.name}" for name in FOLDERS for path in (corpus / name).iterdir()}
    assert found == {*NO_PROFILE, *VTUNE_TABLES, *PRINTED, *CALLGRIND, LOG, PSTATS, TIMELINE}


@pytest.mark.parametrize(("name", "cause"), NO_PROFILE.items())
def test_a_file_without_a_profile_says_why(corpus, name, cause):
    with pytest.raises(rankscope.RankscopeError, match=f"{name}: .*{cause}"):
        rankscope.open(corpus / name)


@pytest.mark.parametrize("name", VTUNE_TABLES)
def test_every_row_of_a_vtune_table(corpus, name):
    lines, expected = (corpus / name).read_text().splitlines(), Counter()
    delimiter = "\t" if "\t" in lines[0] else ","
    for row in csv.reader(map(str.lstrip, lines[1:]), delimiter=delimiter):
        expected[row[0]] += float(row[1])
    del expected["Total"]
    assert summed(corpus / name) == pytest.approx(dict(expected))


@pytest.mark.parametrize(("name", "printed"), PRINTED.items())
def test_printed_figures(corpus, name, printed):
    rows = table("hotspots", corpus / name)
    (top,) = values(rows[:1], "function", "self_cost", "calls", "share")
    assert (*top[:3], top[1] / top[3]) == pytest.approx(printed)


@pytest.mark.parametrize("name", [name for name in PRINTED if name.startswith("gprof")])
def test_every_call_in_a_flat_profile(corpus, name):
    lines = (corpus / name).read_text().partition(" time   seconds")[2].partition("\n\n")[0]
    fields = [line[26:35] for line in lines.splitlines()[1:] if re.match(r" *\d+\.\d", line)]
    expected = sum(int(field) for field in fields if field.strip())
    assert table("hotspots", corpus / name)["calls"].sum() == expected > 1000


def test_a_log_of_256_ranks_gives_its_four_nodes(corpus):
    rows = table("hotspots", corpus / LOG)
    top = rows[rows["function"] == "c_kernel"]
    assert values(top, "rank", "self_cost", "scope") == [
        (56, 155885.851, "node"),
        (67, 155887.181, "node"),
        (135, 156245.582, "node"),
        (248, 155837.463, "node"),
    ]
    assert top["share"].iloc[0] == pytest.approx(155885.851 / 179754.570)
    assert table("notes", corpus / LOG).empty


def annotated(path, *options):
    if not shutil.which("callgrind_annotate"):
        pytest.skip("valgrind is not installed")
    command = ["callgrind_annotate", "--threshold=100", "--auto=no", *options, path]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rows = re.findall(r"^ *([\d,]+) \([ \d.]+%\) +([^:\n]+):(.*?)(?: \[\S*\])?$", output, re.M)
    return [(file, name, int(cost.replace(",", ""))) for cost, file, name in rows]


@pytest.mark.parametrize("name", CALLGRIND)
def test_callgrind_against_its_totals_and_callgrind_annotate(corpus, name):
    path, own = corpus / name, Counter()
    rows = table("hotspots", path)
    assert rows["self_cost"].sum() == int(re.search(r"totals: (\d+)", path.read_text())[1])
    for _, function, cost in annotated(path):
        own[re.sub(r"'\d+$", "", function)] += cost
    assert summed(path) == own

    # It lists each depth of a recursion, and each inlined file, apart.
    theirs = {(file, name): cost for file, name, cost in annotated(path, "--inclusive=yes")}
    ours = rows.fillna({"file": "???"}).groupby(["file", "function"])["inclusive_cost"].sum()
    assert ours.to_dict() == {key: theirs[key] for key in ours.index}


def test_pstats_against_pythons_own_reading(corpus):
    stats = pstats.Stats(str(corpus / PSTATS)).stats
    columns = ("function", "calls", "self_cost", "inclusive_cost")
    found = values(table("hotspots", corpus / PSTATS), *columns)
    assert set(found) == {(key[2], *entry[1:4]) for key, entry in stats.items()}


def test_horovods_phases_against_a_plain_reading(corpus):
    events = json.loads((corpus / TIMELINE).read_text().rstrip().rstrip(",") + "]")
    running, spans = defaultdict(list), defaultdict(list)
    for event in events:
        if event["ph"] == "B":
            running[event["pid"]].append(event)
        elif event["ph"] == "E" and running[event["pid"]]:
            begun = running[event["pid"]].pop()
            spans[begun["name"]].append((begun["ts"], event["ts"]))
    found = table("horovod", corpus / TIMELINE).set_index("phase")
    assert len(spans) > 3
    for phase, own in spans.items():
        covered = reached = 0
        for start, end in sorted(own):
            covered, reached = covered + max(0, end - max(start, reached)), max(reached, end)
        assert (found.at[phase, "calls"], found.at[phase, "total_us"]) == (len(own), covered)


@pytest.mark.parametrize(("folder", "runs"), [("vtune", 6), ("gprof", 4), ("callgrind", 3)])
def test_unrelated_files_of_one_folder_are_not_added_up(corpus, folder, runs):
    rows = table("hotspots", corpus / folder)
    assert rows["run"].nunique() == runs
    for run, own in rows.groupby("run"):
        assert own["self_cost"].sum() == table("hotspots", corpus / run)["self_cost"].sum()
