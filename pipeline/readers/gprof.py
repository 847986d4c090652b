"""Read gprof's text report, as GNU, AIX and BSD print it.

gprof shares a function's time out among its callers by their counts of calls, which can be wholly
wrong. So only self time and calls are read.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rankscope._base.wording import shortened
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.tally import Tally
from rankscope._pipeline.readers.text import cut_short, lines_by_task
from rankscope._pipeline.store.handover import Header, Hotspots
from rankscope._pipeline.store.schema import Note

_FLAT_HEADING = r"time +seconds +seconds +calls +\w*/call +\w*/call +name"
_GRAPH_HEADING = r"index +% ?time +self +(?:children|descend[ae]nts) +called"
_SIGNS = re.compile(rf"^(?: *\d+: )? *(?:{_FLAT_HEADING}|{_GRAPH_HEADING})".encode(), re.MULTILINE)
_HEADING = re.compile(rf"\s*(?:(?P<flat>{_FLAT_HEADING})|(?P<graph>{_GRAPH_HEADING}))")

_DECIMAL = r"\d+[.,]\d+"
_FLAT_ROW = re.compile(
    rf"\s*(?P<percent>{_DECIMAL})\s+{_DECIMAL}\s+(?P<self>{_DECIMAL})\s+"
    rf"(?:(?P<calls>\d+)\s+(?:{_DECIMAL}\s*{_DECIMAL}\s+)?)?(?P<name>[^\s\d].*)"
)
_PRIMARY_ROW = re.compile(
    rf"\[\d+\]\s*{_DECIMAL}\s+(?P<self>{_DECIMAL})\s+{_DECIMAL}\s+"
    r"(?:(?P<calls>\d+)(?:\+\d+)?\s+)?(?P<name>\S.*)"
)
_CALLEE_ROW = re.compile(
    rf"\s+(?:{_DECIMAL}\s+{_DECIMAL}\s+)?(?P<calls>\d+)(?:[/+]\d+)?\s+(?P<name>[^\s\d].*)"
)
_DECORATION = re.compile(r"(?: <cycle \d+>)?(?: \[\d+\]| \(\d+\))?$")
_WITH_PLACE = re.compile(r"(?P<name>.+) \((?P<file>[^()]+):(?P<line>\d{1,9})(?: @ [0-9a-f]+)?\)")
"""A function as --inline-file-names and --line print it."""
_ALL_BUT_ROUNDING = 95
_FEW_SECONDS = 0.1

_Row = tuple[str, float, int | None]


@dataclass
class _Report:
    rows: dict[str, list[_Row]] = field(default_factory=dict)
    """The rows of the flat profile and of the call graph, whichever the report has."""
    arcs: list[tuple[str, str, int]] = field(default_factory=list)
    percent: float = 0.0

    @property
    def functions(self) -> list[_Row]:
        return self.rows.get("flat") or self.rows["graph"]


def recognises(head: bytes) -> bool:
    return (b"/call" in head or b"called" in head) and _SIGNS.search(head) is not None


def read(path: Path) -> Iterator[Hotspots | Header]:
    content = Content(path)
    found = [
        (task, report)
        for task, lines in lines_by_task(content).items()
        for report in _reports(lines)
        if any(report.rows.values())
    ]
    if not found:
        raise Unreadable(
            "a gprof report without any function: no time accumulated and no call was counted. "
            "Compile and link with -pg (and -no-pie with some compilers), and let the program "
            "end by itself"
        )
    for task, report in found:
        # The flat profile lists every function that has time, so its shares add up.
        is_cut = 0 < report.percent < _ALL_BUT_ROUNDING
        hotspots = _tally(report).finish("s", unlisted=None if is_cut else 0)
        notes = [cut_short(f"it lists {report.percent:.0f}% of the time")] if is_cut else []
        if not is_cut and (hotspots.profile.total or 0) < _FEW_SECONDS:
            message = (
                "gprof took hardly any samples, so only the counts of calls are reliable: "
                "it sees no time in shared libraries or in waiting"
            )
            notes.append(Note("few_samples", message, level="info"))
        notes += _namesakes(report)
        yield hotspots
        yield Header(
            format="gprof", is_trace=False, rank=task, checksum=content.checksum, notes=notes
        )


def _reports(lines: list[str]) -> list[_Report]:
    """Return the reports in a log. GNU prints the flat profile first, the others last."""
    reports, section, caller = [_Report()], None, None
    for line in lines:
        report = reports[-1]
        if heading := _HEADING.match(line):
            section, caller = str(heading.lastgroup), None
            if section in report.rows:
                reports.append(_Report())
            reports[-1].rows[section] = []
        elif section == "flat" and (row := _FLAT_ROW.match(line)):
            report.rows[section].append(_row(row))
            report.percent += _decimal(row["percent"])
        elif section == "graph" and (row := _PRIMARY_ROW.match(line)):
            caller = None if "as a whole>" in line else _name(row)
            report.rows[section] += [_row(row)] if caller else []
        elif caller and (row := _CALLEE_ROW.match(line)):
            report.arcs.append((caller, _name(row), int(row["calls"])))
        else:
            caller = None
    return reports


def _decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _name(row: re.Match[str]) -> str:
    return _DECORATION.sub("", row["name"].rstrip(), count=1).rstrip()


def _row(row: re.Match[str]) -> _Row:
    return _name(row), _decimal(row["self"]), int(row["calls"]) if row["calls"] else None


def _tally(report: _Report) -> Tally:
    tally = Tally()
    for name, seconds, calls in report.functions:
        tally.add(_function(tally, name), seconds, calls=calls)
    for caller, callee, calls in report.arcs:
        tally.add_arc(_function(tally, caller), _function(tally, callee), calls)
    return tally


def _function(tally: Tally, name: str) -> int:
    if placed := _WITH_PLACE.fullmatch(name):
        return tally.function(placed["name"], file=placed["file"], line=int(placed["line"]))
    return tally.function(name)


def _namesakes(report: _Report) -> Iterator[Note]:
    """Warn of functions that share a name, as static functions of different files may."""
    timed = Counter(name for name, seconds, _ in report.functions if seconds)
    if shared := [name for name in timed if timed[name] > 1 and not _WITH_PLACE.fullmatch(name)]:
        message = (
            f"functions that share a name, such as {shortened(shared[0], 60)}, are added up; "
            "to keep them apart, compile with -g and give gprof --inline-file-names"
        )
        yield Note("same_names", message, len(shared))
