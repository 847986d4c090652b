"""The benchmark's text and CSV, alone or inside a log."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rankscope._pipeline.readers.litert.attribution import HOLDS_A_GRAPH, UNTYPED, is_node
from rankscope._pipeline.readers.litert.benchmark import Benchmark, Entry, Graph
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import lines_by_task
from rankscope._pipeline.store.model_profile import Latency

_SIGN = re.compile(
    rb"[Ii]nference timings in us: |= Run Order =|Profiling Info for Benchmark Init"
    rb"|Inference \(avg\): +[0-9.]+ ms \("
)
_OF_TENSORFLOW = re.compile(r"tensorflow/(?:tools/benchmark/|core/util/stat_summarizer)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# logcat's formats, Android Studio's, Abseil's and LiteRT's own.
_PREFIX = re.compile(
    r".{0,120}?\b[VDIWE][ /][\w.]+ {0,30}(?:\( *\d+\))?: ?"
    r"|.{0,80} (?:tflite|litert) +\S+ +[VDIWE]  "
    r"|[IWE]\d{4} [^]]{0,120}\] |(?:INFO|ERROR|WARNING|VERBOSE): (?:\[[\w.]+:\d+\] )?"
)
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})?"
_IS_NUMBER = re.compile(rf"-?{_NUMBER}")
_STATISTIC = re.compile(rf"\b(count|curr|max|avg|median|p95)=({_NUMBER})")
_SUMMARY = re.compile(
    rf"[Ii]nference timings in us: (?:.*?Init: ({_NUMBER}))?"
    rf".*(?:Inference \(avg\)|Inference|no stats): ({_NUMBER})"
)
_RESULT = re.compile(
    rf"\s*(?:Model (initialization)|Inference \((avg|max|median|p95)\)): +({_NUMBER}) ms"
    r"(?: \(([0-9]{1,15}) runs)?"
)
"""A line under LiteRT 2's "BENCHMARK RESULTS"."""
_HEADINGS = re.compile(r'[\s"]*\[?node type\]?"?(\s*[,;]|\s)(.*)')
_START = re.compile(r"STARTING!|Graph: \[|Loaded model |Running TensorFlow Lite benchmark")
_DELEGATE = re.compile(
    r"Created TensorFlow Lite (?:(XNNPACK) delegate|delegate for (?!select)(\w+))"
    r"|(?:Explicitly applied|Though) (\w+) delegate"
)
_REFUSED = re.compile(r"(?:CUSTOM )?(\w{1,80}): (\S.*)")
_ROUNDED_PERCENT = 0.005
"""In each row, once a spreadsheet has saved it."""
_LONGEST_LINE = 1 << 14


class _Row(NamedTuple):
    op: str
    name: str
    start_us: float
    first_us: float
    mean_us: float
    percent: float
    calls: int


@dataclass
class _Table:
    """The rows of "Run Order". The other tables repeat them."""

    role: str
    rows: list[_Row] = field(default_factory=list)
    delimiter: str | None = None
    has_starts: bool = False
    is_open: bool = True
    statistics: dict[str, float] | None = None


@dataclass
class _Log:
    found: Benchmark = field(default_factory=Benchmark)
    tables: list[_Table] = field(default_factory=list)
    timed: list[dict[str, float]] = field(default_factory=list)
    """The warm-up's statistics, and then the regular runs'."""
    results: dict[str, float] = field(default_factory=dict)
    summary: str | None = None
    is_init: bool = False
    role: str = "first"
    lists_refusals: bool = False

    def ends_before(self, line: str) -> bool:
        has_run = any(table.role != "init" and table.rows for table in self.tables)
        is_timed = self.summary is not None or "avg" in self.results
        if _START.search(line):
            return has_run or is_timed
        if "nference timings in us" in line:  # Old versions say `Average`, after the tables.
            is_new = self.summary not in (None, line.strip())
            return is_new or (has_run and "Average" not in line)
        if "Model initialization:" in line:
            return "avg" in self.results
        is_first = "Run Order =" in line and self.role == "first"
        return has_run and (is_first or "Profiling Info for" in line)


def recognises(head: bytes) -> bool:
    has_sign = _SIGN.search(head.replace("\xa0".encode(), b" ")) is not None
    return has_sign and not head.lstrip().startswith((b"{", b"[{"))


def benchmarks(content: Content) -> Iterator[Benchmark]:
    for lines in lines_by_task(content).values():
        log = _Log()
        for whole in lines:
            line = _COLOUR.sub("", whole[:_LONGEST_LINE]).replace("\xa0", " ")
            if _OF_TENSORFLOW.search(line):
                raise Unreadable(
                    "output of TensorFlow's benchmark_model, which is not read; only LiteRT's is"
                )
            line = line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line
            if log.ends_before(line):
                yield _finished(log)
                log = _Log()
            _take_table(log, line) or _take_message(log, line)
        yield _finished(log)


def _take_table(log: _Log, line: str) -> bool:
    """Take a line of the profile. Return whether it is one."""
    table = log.tables[-1] if log.tables else _Table("", is_open=False)
    if table.is_open and (row := _row(line, table)):
        table.rows.append(row)
    elif table.is_open and table.rows and _HEADINGS.match(line):
        table.is_open = False
    elif table.is_open and (found := _HEADINGS.match(line)):
        table.delimiter = found[1].strip() or (None if "[" in line else found[1])
        table.has_starts = "start" in found[2]
    elif "Timings (microseconds):" in line:
        table.statistics, table.is_open, log.role = _statistics(line), False, "first"
    elif "Run Order =" in line:
        log.tables.append(_Table("init" if log.is_init else log.role))
    elif "Top by " in line or "Summary by node type" in line:
        table.is_open = False
    elif "Profiling Info for" in line:
        log.is_init = "Initialization" in line
        log.tables.append(_Table("init" if log.is_init else log.role))  # Some builds omit titles.
    elif "Subgraph (index:" in line or "Delegate internal:" in line:
        log.role = "subgraph" if "Subgraph" in line else "inside"
    else:
        return False
    return True


def _take_message(log: _Log, line: str) -> bool:
    found = log.found
    refused = _REFUSED.match(line) if log.lists_refusals else None
    log.lists_refusals &= "operations will run on" not in line
    if summary := _SUMMARY.search(line):
        log.summary = line.strip()
        found.init_us = float(summary[1]) if summary[1] else None
        found.latency = Latency(mean_us=float(summary[2]))
    elif result := _RESULT.match(line):
        log.results[result[1] or result[2]] = round(1000 * float(result[3]), 3)
        log.results |= {"count": int(result[4])} if result[4] else {}
    elif line.lstrip().removeprefix("INFO: ").startswith("count="):
        log.timed.append(_statistics(line))
    elif delegate := _DELEGATE.search(line):
        found.delegates.append(next(filter(None, delegate.groups())))
    elif "operations are not supported by" in line:
        log.lists_refusals = True
    elif refused:
        found.reasons.setdefault(refused[1], refused[2].strip()[:200])
    return True


def _statistics(line: str) -> dict[str, float]:
    return {name: float(value) for name, value in _STATISTIC.findall(line)}


def _row(line: str, table: _Table) -> _Row | None:
    """Split a row round its two percentages, since the operator's name may hold any delimiter."""
    if "%" not in line:
        return None
    cells = line.split()
    if table.delimiter:
        read = csv.reader([line], delimiter=table.delimiter, skipinitialspace=True)
        cells = [cell.strip() for cell in next(read)]
    before = 2 + table.has_starts
    ends = [cell.endswith("%") for cell in cells]
    at = next((at for at in range(before + 1, len(cells) - 4) if ends[at] and ends[at + 1]), None)
    if at is None:
        return None
    texts = [
        cell.strip("% ").replace(",", ".") for cell in (*cells[at - before : at + 1], cells[at + 3])
    ]
    texts[-2] = "0" if "nan" in texts[-2] else texts[-2]
    if not all(map(_IS_NUMBER.fullmatch, texts)):
        return None
    *start_ms, first_ms, mean_ms, percent, calls = map(float, texts)
    op = (", " if table.delimiter else " ").join(cells[: at - before])
    # The CSV has tabs for a name's commas.
    name = cells[at + 4].replace("\t", ",") if table.delimiter else " ".join(cells[at + 4 :])
    if min(mean_ms, percent, calls) < 0:
        return None
    return _Row(
        op, name, 1000 * sum(start_ms), 1000 * first_ms, 1000 * mean_ms, percent, int(calls)
    )


def _latency(statistics: dict[str, float]) -> Latency | None:
    """Parse the tool's statistics, which are only `count` and `curr` if all values are the same."""
    if not statistics.get("count") or ("max" in statistics) != ("avg" in statistics):
        return None
    if not (mean_us := statistics.get("avg", statistics.get("curr"))):
        return None
    return Latency(
        mean_us=mean_us,
        count=int(statistics["count"]),
        max_us=statistics.get("max", mean_us),
        median_us=statistics.get("median"),
        p95_us=statistics.get("p95"),
    )


def _finished(log: _Log) -> Benchmark:
    found = log.found
    timed = _latency(log.timed[-1]) if log.timed else None
    if timed and found.latency:
        is_same = math.isclose(timed.mean_us, found.latency.mean_us, rel_tol=1e-4)
        found.latency = timed if is_same else found.latency
    elif len(log.timed) > 1:
        found.latency = found.latency or timed
    found.latency = found.latency or _latency(log.results)  # These are rounded to 10 µs.
    found.init_us = found.init_us or log.results.get("initialization")
    for table in filter(lambda table: table.rows, log.tables):
        if table.role == "inside":
            found.inside_delegates = _graph(table)
        elif table.role != "init" and any(is_node(row.name) for row in table.rows):
            is_flat = table.rows[0].name.startswith(("[Builtin]:", "[Delegate]:"))
            found.graphs += _graphs_of_flat(table) if is_flat else [_graph(table)]
        elif table.role != "subgraph" and found.init_us is None:
            found.init_us = sum(entry.total_us for entry in _graph(table).entries)
        elif table.role == "subgraph":
            found.graphs.append(_graph(table))
    return found


def _graph(table: _Table) -> Graph:
    """Take each node's time from its percentage, since its mean and its calls are rounded."""
    # Old versions list a delegate's inner operators here too, and leave them out of the total.
    counted = [row for row in table.rows if row.op != UNTYPED] or table.rows
    listed_us = sum(row.mean_us * row.calls for row in counted)
    percent = sum(row.percent for row in counted)
    slack = _ROUNDED_PERCENT * (len(table.rows) + 1)
    if percent > 100 + slack:
        raise Unreadable(f"a profile of LiteRT whose operators add up to {percent:.1f}%")
    timings = _latency(table.statistics or {})
    # A line that is cut off may still look whole.
    if timings and percent and listed_us > 2 * timings.mean_us + sum(r.calls for r in table.rows):
        timings = None
    runs = (timings.count or 1) if timings else 1
    whole_us = runs * (timings.mean_us if timings else 100 * listed_us / (percent or 100))
    is_whole = percent >= 100 - slack
    scale = whole_us / (percent if is_whole else 100)
    entries = [Entry(r.op, r.name, r.calls * runs, r.percent * scale) for r in table.rows]
    unlisted_us = 0 if is_whole else whole_us - percent * scale
    return Graph(entries, runs, timings, unlisted_us, is_cut=timings is None)


def _graphs_of_flat(table: _Table) -> list[Graph]:
    """Split LiteRT 2's one table, which counts calls over all runs and mixes the subgraphs.

    A node is nested if it first ran during a loop or branch. A delegate's nodes have no start.
    """
    rows = table.rows
    holders = [at for at, row in enumerate(rows) if HOLDS_A_GRAPH.match(row.op)]
    runs = math.gcd(*(row.calls for row in rows[: min(holders, default=len(rows)) + 1])) or 1
    percent = sum(row.percent for row in rows)
    listed_us = sum(row.mean_us * row.calls for row in rows) * 100 / (percent or 100)
    stated_us = (table.statistics or {}).get("curr", 0)
    scale = (stated_us if 2 * stated_us > listed_us else listed_us) / 100
    outer, nested = Graph(runs=runs), Graph(runs=runs)
    until_us = now_us = 0.0
    repeats = False
    for row in rows:
        if row.name.startswith("[Builtin]"):
            is_nested, now_us = row.start_us + row.first_us / 2 < until_us, row.start_us
        else:
            is_nested = now_us + row.first_us < until_us and not (repeats and row.calls == runs)
        is_nested |= row.calls % runs != 0  # A branch that the first run did not take.
        repeats = is_nested and row.calls != runs
        if HOLDS_A_GRAPH.match(row.op) and not is_nested:
            until_us = now_us + row.first_us
        else:
            now_us += row.first_us
        name = row.op if row.op.startswith("Delegate/") else row.name
        entry = Entry(row.op.removeprefix("Delegate/"), name, row.calls, row.percent * scale)
        (nested if is_nested else outer).entries.append(entry)
    if percent < 100 - _ROUNDED_PERCENT * len(rows):
        if not any(row.name.startswith("[Builtin]") for row in rows):  # Only they count the runs.
            raise Unreadable("a profile of LiteRT that is cut off before it shows how often it ran")
        outer.unlisted_us = (100 - percent) * scale
    return [outer, nested]
