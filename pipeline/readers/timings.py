"""A table of step times that someone measured without rankscope. Each row is a run of its own."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from msgspec.structs import replace

from rankscope._base.wording import counted, printable, shortened
from rankscope._pipeline.readers.delimited.dialect import Dialect, dialect_of
from rankscope._pipeline.readers.delimited.numbers import is_number, numbers, whole_number
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import lines_of
from rankscope._pipeline.store.handover import Header
from rankscope._pipeline.store.schema import TIMINGS, Note, RunInfo, Timing

MOST_LINES = 5000

_TIMES = ("step_s", "comm_s")
_COUNTS = ("ranks", "nodes", "samples_per_step", "tokens_per_step", "tp", "pp", "micro_batches")
_COLUMNS = ("config", *_TIMES, *_COUNTS)
_SUMMARIES = ("total", "sum", "mean", "average")
_LINES_ABOVE_THE_HEADINGS = 50
_LARGEST_JOB = 1 << 20
_STEP_RANGE_S = (1e-6, 1e6)
_SHRUNK = 0.8
"""Where batches are not given, a step that falls to this share shows that ranks share one."""
_NO_RANKS = "the timings name no ranks, so each node counts as one; add the column `ranks`"
_NO_NODES = (
    "the timings name no nodes, so every run of several ranks is taken to have crossed the "
    "network; add the column `nodes`"
)

_Cells = dict[str, str]


def recognises(head: bytes) -> bool:
    return _headings(list(lines_of([head]))) is not None


def read(path: Path) -> Iterator[Header]:
    content = Content(path)
    lines = list(islice(lines_of(content), MOST_LINES + 1))
    if len(lines) > MOST_LINES:
        raise Unreadable(f"a table of timings with more than the limit of {MOST_LINES:,} lines")
    rows, dialect = _rows(lines)
    timed = {line: cells for line, cells in rows.items() if re.search(r"\d", cells["step_s"])}
    if not timed:
        raise Unreadable("a table of timings without a row that gives `step_s`")
    seconds = _seconds(timed, dialect)
    runs: dict[str, list[RunInfo]] = defaultdict(list)
    for line, cells in timed.items():
        config = cells.get("config") or path.name.split(".")[0]
        own = runs[normalize("NFKC", config).casefold()]
        own.append(_run(line, cells, seconds[line], own[0].config if own else config))
    notes = []
    if untimed := sorted(rows.keys() - timed.keys()):
        message = f"left out {counted(len(untimed), 'row')} without a time, from line {untimed[0]}"
        notes.append(Note("unreadable_lines", message, len(untimed), path.name))
    if "ranks" not in next(iter(timed.values())):
        notes.append(Note("assumed_size", _NO_RANKS, file=path.name))
    if "nodes" not in next(iter(timed.values())):
        notes.append(Note("assumed_size", _NO_NODES, file=path.name))
    for run in (run for own in runs.values() for run in _with_mode(own)):
        stated, notes = replace(run, notes=[*run.notes, *notes]), []
        yield Header(format=TIMINGS, is_trace=False, checksum=content.checksum, stated=stated)


def _column(heading: str) -> str:
    """Spell a heading such as `Step (s)` as a column is named."""
    return "_".join(re.findall(r"[a-z]+", heading.lower()))


def _headings(lines: list[str]) -> tuple[int, Dialect] | None:
    """Find the line that names two of the columns."""
    for at, line in enumerate(lines[:_LINES_ABOVE_THE_HEADINGS]):
        if re.search("step|nodes|ranks", line, re.IGNORECASE) and len(line) < 2000:
            dialect = dialect_of(line, "", lambda cell: _column(cell) in _COLUMNS)
            names = set(map(_column, dialect.split(line))) if dialect else set()
            is_table = dialect and (dialect.delimiter != " " or "step_s" in names)
            if dialect and is_table and len(names & {"config", "step_s", *_COUNTS}) > 1:
                return at, dialect
    return None


def _rows(lines: list[str]) -> tuple[dict[int, _Cells], Dialect]:
    """Return the cells of the known columns, by the number of their line."""
    if not (found := _headings(lines)):
        raise Unreadable("a table of timings without its headings")
    start, dialect = found

    def cells_of(line: str) -> list[str]:
        cells = line.split() if dialect.delimiter == " " else dialect.split(line, strict=True)
        return [cell.strip() for cell in cells]

    names = [_column(cell) for cell in cells_of(lines[start])]
    if "step_s" not in names or not {"ranks", "nodes"} & {*names}:
        raise Unreadable(
            "a table of timings needs the columns `step_s`, in seconds, and `ranks` or `nodes`"
        )
    if twice := [name for name in _COLUMNS if names.count(name) > 1]:
        raise Unreadable(f"a table of timings with two columns `{twice[0]}`")
    rows = {}
    for line, text in enumerate(lines[start + 1 :], start + 2):
        cells = cells_of(text)
        is_heading = [_column(cell) for cell in cells] == names
        if is_heading or text.lstrip().startswith("#") or not re.search(r"\w", text):
            continue
        if not cells:
            raise Unreadable(f"line {line} has a stray quote, or a cell that holds a line break")
        if _column(cells[0]) in _SUMMARIES:
            continue
        if any(cells[len(names) :]):
            raise Unreadable(
                f"line {line} has more cells than there are headings; save the table with "
                "decimal points, and quote the names that hold a separator"
            )
        given = dict(zip(names, [*cells, *[""] * len(names)], strict=False))
        rows[line] = {name: given[name] for name in _COLUMNS if name in given}
    return rows, dialect


def _seconds(rows: dict[int, _Cells], dialect: Dialect) -> dict[int, dict[str, float]]:
    """Parse all times together, since they share one decimal mark."""
    places = [(line, name) for line in rows for name in _TIMES if _is_given(rows[line].get(name))]
    for line, name in places:
        if not is_number(rows[line][name]):
            raise _wrong(line, name, rows[line][name], "a number of seconds")
    found: dict[int, dict[str, float]] = defaultdict(dict)
    values = numbers([rows[line][name] for line, name in places], dialect.delimiter)
    for (line, name), value in zip(places, values, strict=True):
        found[line][name] = value
    return found


def _is_given(cell: str | None) -> bool:
    return bool(cell) and _column(cell or "") not in ("na", "n_a", "nan", "null") and cell != "-"


def _wrong(line: int, name: str, cell: str, right: str) -> Unreadable:
    return Unreadable(f"line {line}: `{name}` is `{shortened(printable(cell), 40)}`, not {right}")


def _counts(line: int, cells: _Cells) -> dict[str, int]:
    counts = {}
    for name in (name for name in _COUNTS if _is_given(cells.get(name))):
        count = whole_number(cells[name].removeprefix("+"))
        if not count or (count > _LARGEST_JOB and not name.endswith("_per_step")):
            raise _wrong(line, name, cells[name], "a positive whole number that a job can have")
        counts[name] = int(count)
    return counts


def _run(line: int, cells: _Cells, seconds: dict[str, float], config: str) -> RunInfo:
    counts, step_s, comm_s = _counts(line, cells), seconds["step_s"], seconds.get("comm_s")
    if not _STEP_RANGE_S[0] <= step_s <= _STEP_RANGE_S[1]:
        raise _wrong(line, "step_s", cells["step_s"], "a time that a step can take")
    if comm_s is not None and not 0 <= comm_s <= step_s:
        raise _wrong(line, "comm_s", cells["comm_s"], "a part of `step_s`")
    for name in {"ranks", "nodes"} & cells.keys() - counts.keys():
        raise _wrong(line, name, cells[name], "a whole number")
    nodes, tensor, pipeline = counts.get("nodes"), counts.get("tp", 1), counts.get("pp", 1)
    ranks = counts.get("ranks") or counts["nodes"]
    if ranks < (nodes or 1):
        raise Unreadable(f"line {line} has fewer ranks than nodes")
    if tensor * pipeline > 1 and ("ranks" not in counts or ranks % (tensor * pipeline)):
        raise Unreadable(f"line {line} needs `ranks`, as a multiple of `tp` times `pp`")
    size = counted(ranks, "rank" if "ranks" in counts else "node")
    return RunInfo(
        name=f"{config}, {size}",
        config=config,
        profiler=TIMINGS,
        ranks=ranks,
        nodes=nodes,
        samples_per_step=counts.get("samples_per_step"),
        timing=Timing(
            step_us=step_s * 1e6,
            comm_us=comm_s and comm_s * 1e6,
            tensor=tensor,
            pipeline=pipeline,
            micro_batches=counts.get("micro_batches"),
            tokens=counts.get("tokens_per_step"),
            has_ranks="ranks" in counts,
        ),
    )


def _with_mode(runs: list[RunInfo]) -> list[RunInfo]:
    """Tell weak from strong scaling by the times, where a configuration gives no batches."""
    steps = sorted((run.ranks, run.timing.step_us) for run in runs if run.timing)
    larger_us = [step_us for ranks, step_us in steps if ranks != steps[0][0]]
    if not larger_us or all(run.samples_per_step for run in runs):
        return runs
    if all(run.timing and run.timing.tokens for run in runs):
        return [replace(run, samples_per_step=None) for run in runs]
    is_strong = min(larger_us) < _SHRUNK * steps[0][1]
    message = (
        f"the steps of {runs[0].config} "
        + ("shrink, so all sizes are" if is_strong else "do not shrink, so each rank is")
        + " taken to keep the same batch; give `samples_per_step` in every row if that is wrong"
    )
    mode = "strong" if is_strong else "weak"
    first, *rest = (replace(run, mode=mode, samples_per_step=None) for run in runs)
    return [replace(first, notes=[Note("assumed_scaling", message)]), *rest]
