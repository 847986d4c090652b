import csv
import gzip
import io
import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._pipeline.readers.delimited.numbers import numbers
from rankscope._pipeline.readers.stream import Unreadable
from tests.profiles import SAMPLES, by_name, read, written

VTUNE = SAMPLES / "vtune"
PACK = "pack<float, 4>"
SOLVER = {"relax": 6.000412, PACK: 2.5, "memcpy": 1.25, "main": 0.25}


def result(path):
    return [
        (header.rank, header.host, found.profile, by_name(found), by_name(found, "module"))
        for found, header in read(path)
    ]


def test_a_nodes_result_is_split_into_ranks():
    (one, first), (zero, second) = read(VTUNE / "by_process.csv")
    assert (first.rank, second.rank) == (1, 0)
    assert by_name(zero) == {"MPI_Wait": 1200.25, "relax": 8.123456}
    assert by_name(one) == {PACK: 1204.5, "relax": 8.0, "MPI_Wait": 0.000056}
    assert "0.02 s of processes that are no rank" in first.notes[0].message


@pytest.mark.parametrize(
    "text",
    [
        "Process / Function,CPU Time\na (rank 3),3\n f,1\n g,2\na (rank 4),5\n f,5\n",
        "Process,Function,CPU Time\na (rank 3),,3\n,f,1\n,g,2\na (rank 4),,5\n,f,5\n",
    ],
)
def test_a_processs_subtotal_is_not_a_function(tmp_path, text):
    found = {head.rank: by_name(own) for own, head in read(written(tmp_path / "r", text))}
    assert found == {3: {"f": 1, "g": 2}, 4: {"f": 5}}


def test_callers_listed_below_a_function_are_not_counted(tmp_path):
    text = "Function / Call Stack,CPU Time\nf,3\n main,3\ng,1\n f,1\n"
    assert by_name(read(written(tmp_path / "r", text))[0][0]) == {"f": 3, "g": 1}


def test_text_gives_what_csv_does_to_its_three_decimals():
    ((found, _),) = read(VTUNE / "solver.hotspots.txt")
    assert by_name(found) == SOLVER | {"relax": 6.0}
    assert by_name(found, "file")["memcpy"] is None


def test_top_down_gives_self_and_inclusive_time():
    ((found, _),) = read(VTUNE / "solver.topdown.csv")
    assert by_name(found) == SOLVER | {"_start": 0}
    assert by_name(found, "inclusive_cost") == pytest.approx(
        {"_start": 10.000412, "main": 10.000412, "relax": 6.250412, PACK: 3.5, "memcpy": 1.25}
    )


def test_a_summarys_others_are_in_the_total_but_no_function():
    ((found, header),) = read(VTUNE / "solver.summary.csv")
    assert by_name(found) == {"relax": 6.000412, PACK: 2.5}
    assert (found.profile.total, header.host) == (pytest.approx(10.000412), "node7")


@pytest.mark.parametrize("lines_before", [0, 100_000])
def test_summaries_are_found_anywhere_in_a_log(tmp_path, lines_before):
    text = "step 1: loss 0.5\n" * lines_before + (VTUNE / "slurm.out").read_text()
    found = read(written(tmp_path / "slurm-7.out", text))
    assert [(h.rank, h.host, f.profile.total, by_name(f)) for f, h in found] == [
        (1, "node7", 20, {"relax": 15, "memcpy": 4}),
        (2, "node8", 18, {"relax": 18}),
    ]
    assert all(own.profile.is_node_wide for own, _ in found)


def test_the_mixed_output_of_labelled_tasks_is_taken_apart(tmp_path):
    lines = (VTUNE / "solver.hotspots.txt").read_text().splitlines()
    text = "".join(f" 9: {line}\n10: {line.replace('6.000', '7.000')}\n" for line in lines)
    found = read(written(tmp_path / "slurm-7.out", text))
    assert [(head.rank, by_name(own)["relax"]) for own, head in found] == [(9, 6), (10, 7)]


def as_saved(sample, delimiter, decimal, quoting, padded):
    """As a spreadsheet saves it, which tears apart the names that VTune indents before a quote."""
    text = (VTUNE / sample).read_text()
    rows = list(csv.reader(text.splitlines(), delimiter="\t" if "\t" in text else ","))
    width = max(map(len, rows)) + 2 if padded else 0
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=delimiter, quoting=quoting, lineterminator="\r\n")
    for row in [["VTune, March run"], [], *rows, []] if padded else rows:
        row = [c.replace(".", decimal) if c.replace(".", "", 1).isdigit() else c for c in row]
        writer.writerow(row + [""] * (width - len(row)))
    return saved.getvalue()


@pytest.mark.parametrize("sample", [path.name for path in sorted(VTUNE.glob("*.csv"))])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_reads_the_same_after_a_spreadsheet(tmp_path, sample, encoding):
    expected = result(VTUNE / sample)
    for way in itertools.product(",;\t|", ".,", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL], [False, True]):
        path = written(tmp_path / "saved.csv", as_saved(sample, *way).encode(encoding))
        assert result(path) == expected, way
        assert not [n for _, head in read(path) for n in head.notes if n.level == "warning"], way


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\nFunction;CPU Time\nf;1.234,5\ng;5,6E-05\n",
        "Function;CPU Time\nf;1\N{NO-BREAK SPACE}234,5\ng;0,000056\n",
        'Function,CPU Time\nf,"1,234.5"\ng,0.000056\nTotal,1234.500056\n',
        " Module , Function , CPU Time (s) \r m , f , 1234.5 \r m , g , 0.000056 \r",
        "Function@@CPU Time\nf@@1234.5s\ng@@0.056ms\n",
        "Function,CPU Time,Spin\n,-,-\nf,1234.5,0\ng,0.000056,0\n",
        "Function:CPU Time\nf:1234.5\ng:0.000056\n",
        "Function,CPU Time\n,s\nf,1234.5\nFunction,CPU Time\ng,0.000056\n",
        gzip.compress(b"FUNCTION\tCPU TIME\nf\t1234.5\n\ng\t0.000056", mtime=0),
    ],
)
def test_other_ways_to_write_a_table(tmp_path, content):
    ((found, header),) = read(written(tmp_path / "r", content))
    assert by_name(found) == pytest.approx({"f": 1234.5, "g": 0.000056})
    assert header.notes == []


@given(st.lists(st.integers(0, 10**13), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_of_any_locale(microseconds, marks):
    cells = [f"{n / 1e6:,.6f}".translate(str.maketrans(",.", marks)) for n in microseconds]
    assert numbers(cells, "\t") == [n / 1e6 for n in microseconds]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Function;CPU Time\nf;47.479.808\ng;0.208404\n", "no common decimal mark"),
        ("Function\tCPU Time\nf\t1,234\n", "1,234 may have a decimal comma"),
        ("Function,CPU Time,Module\nf,0,5,m\n", "more cells than headings"),
        ("Function:CPU Time:CPU Time:Effective Time:Module\nf:1:1:m\n", "separated by colons"),
        ("Module,CPU Time,CPU Time:Effective Time\nm,1,1\n", "-group-by process,function"),
        ("Function Stack,CPU Time:Total\nTotal,100\n", "CPU Time:Self"),
        ("vtune: Error: Cannot start. Sorry.\n", "VTune failed.*Cannot start$"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, text, cause):
    with pytest.raises(Unreadable, match=cause):
        read(written(tmp_path / "r", text))


@pytest.mark.parametrize("row", ["g,#VALUE!,m\n", "g,1"])
def test_a_damaged_or_cut_row_is_named_and_leaves_the_total_unknown(tmp_path, row):
    ((found, header),) = read(written(tmp_path / "r", f"Function,CPU Time,Module\nf,20,m\n{row}"))
    assert (by_name(found), found.profile.total) == ({"f": 20}, None)
    assert row.strip() in header.notes[0].message


@pytest.mark.parametrize("name", ["solver.hotspots.txt", "solver.summary.csv", "slurm.out"])
def test_a_cost_that_lost_digits_to_a_cut_is_left_out_with_a_warning(tmp_path, name):
    text = (SAMPLES / "vtune" / name).read_text()
    first_digit = re.search(r"relax.*\n.*?\s\d(?=\.)", text)
    ((found, header),) = read(written(tmp_path / name, text[: first_digit.end()]))
    assert list(by_name(found)) == ["relax"]
    assert [note.code for note in header.notes] == ["unreadable_lines"]
