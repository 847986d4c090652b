"""Tables of step times, as people type them and as spreadsheets save them."""

import pytest

from rankscope._pipeline.readers import registry, timings
from rankscope._pipeline.readers.stream import Unreadable
from tests.profiles import written
from tests.traces import table, values

CLEAN = "config,nodes,ranks,step_s,samples_per_step\na,1,4,0.25,1024\na,2,8,1.5,2048\n"


def runs(tmp_path, text, encoding="utf-8"):
    path = written(tmp_path / "steps.csv", text.encode(encoding))
    return [header.stated for header in registry.read(path)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("a,2", "A,2") + "Total,3,12,1.75,3072",
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("2048", '"2,048"').replace("0.25", "250 ms").replace(",8,", ",8.0,"),
        "Scaling on the cluster\n\n" + CLEAN.replace("\n", ",,\n") + ",,,,\n# done\n",
        "Step (s),Notes,Samples per step,Ranks,Nodes,Config\n.25,x,1024,4,1,a\n1.5,,2048,8,2,a",
        CLEAN.replace("a,2", "config,nodes,ranks,step_s,samples_per_step\na,2"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    found = [
        (run.config, run.nodes, run.ranks, run.timing.step_us, run.samples_per_step, run.notes)
        for run in runs(tmp_path, text)
    ]
    assert found == [("a", 1, 4, 250_000, 1024, []), ("a", 2, 8, 1_500_000, 2048, [])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nodes,ranks,step_ms\n1,4,200", "needs the columns `step_s`"),
        ("config,step_s\na,0.2", "`ranks` or `nodes`"),
        ("nodes,step_s,step_s\n1,2,3", "two columns `step_s`"),
        ("nodes,step_s\n1,0,25", "line 2 has more cells"),
        ('nodes,step_s\n1,"1,250"', "decimal comma or a thousands separator"),
        ("nodes,step_s\n1,0.2\n2,-0.3", "line 3: `step_s` is `-0.3`"),
        ("nodes,step_s\n1,0.2-0.3", "not a number of seconds"),
        ("nodes,step_s\n1.5,0.2", "`nodes` is `1.5`"),
        ("nodes,step_s\n,0.2", "line 2: `nodes`"),
        ("nodes,ranks,step_s\n4,2,0.2", "fewer ranks than nodes"),
        ("ranks,step_s,tp,pp\n12,0.2,4,2", "multiple of `tp` times `pp`"),
        ("ranks,step_s,comm_s\n2,0.2,150", "not a part of `step_s`"),
        ('config,nodes,step_s\n"a\nb",1,2', "line 2 has a stray quote"),
        ("nodes,step_s\n", "without a row"),
        ("nodes,step_s\n" + "1,1\n" * timings.MOST_LINES, "limit of 5,000 lines"),
    ],
    ids=lambda value: value[:30],
)
def test_a_table_that_may_mean_something_else_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(Unreadable, match=cause):
        runs(tmp_path, text)


def test_a_run_that_gave_no_time_is_left_out_with_a_note(tmp_path):
    first, _ = runs(tmp_path, CLEAN + "a,4,16,OOM,4096\n")
    assert [note.message for note in first.notes] == ["left out 1 row without a time, from line 4"]


@pytest.mark.parametrize(("last_s", "mode", "speedup"), [(1.25, "weak", 3.2), (0.4, "strong", 2.5)])
def test_without_batches_the_times_tell_the_kind_of_scaling(tmp_path, last_s, mode, speedup):
    path = written(tmp_path / "t.csv", f"nodes,ranks,step_s\n1,4,1\n4,16,{last_s}".encode())
    assert table("scaling", path).iloc[-1][["mode", "speedup"]].tolist() == [mode, speedup]
    assert values(table("notes", path), "code") == ["assumed_scaling"]


def test_rows_of_one_size_are_repeats_only_if_their_batches_agree(tmp_path):
    path = written(tmp_path / "t.csv", (CLEAN + "a,2,8,1.7,2048\na,2,8,3,4096\n").encode())
    rows = table("scaling", path)
    assert values(rows, "step_us") == [250_000, 1_600_000, 3_000_000]
    assert values(rows, "repeats") == [1, 2, 1]
