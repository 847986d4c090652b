"""Read Valgrind's callgrind format: https://valgrind.org/docs/manual/cl-format.html"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rankscope._base.wording import counted
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.tally import Tally, within_limit
from rankscope._pipeline.readers.text import cut_short, lines_of
from rankscope._pipeline.store.handover import Header, Hotspots
from rankscope._pipeline.store.hotspots import in_cycles
from rankscope._pipeline.store.schema import Note

_FIRST_LINE = re.compile(
    rb"\s*(# callgrind format|(version|creator|pid|cmd|part|desc|positions|events?):|#)"
)
_EVENTS = re.compile(rb"^events: *\w|^# callgrind format|^creator: callgrind", re.MULTILINE)
_KEY = re.compile(r"([a-z]+)([=:])\s*")
_COMPRESSED = re.compile(r"\((\d+)\)\s*")
_RECURSION_DEPTH = re.compile(r"(?<=.)'\d+$")
_COST_LINE_STARTS = frozenset("0123456789+-*")
_NAME_SPACES = {
    **dict.fromkeys(("ob", "cob"), "object"),
    **dict.fromkeys(("fl", "fi", "fe", "cfi", "cfl", "jfi"), "file"),
    **dict.fromkeys(("fn", "cfn", "jfn"), "function"),
}
_INSTRUCTIONS = "Ir"
_ALL_OF_IT = 0.99

_Context = tuple[int, bool]
"""A function, and whether it is already further up the stack, as `name'2` says."""


def recognises(head: bytes) -> bool:
    return bool(_FIRST_LINE.match(head) and _EVENTS.search(head))


def read(path: Path) -> Iterator[Hotspots | Header]:
    content, parser = Content(path), _Parser()
    for line in lines_of(content):
        try:
            parser.take(line)
        except (ValueError, KeyError):
            parser.bad_lines += 1
    notes = list(parser.notes())
    if not any(parser.self_costs.values()):
        raise Unreadable(
            "a callgrind profile that is cut off before its first cost"
            if any(note.code == "cut_short" for note in notes)
            else "a callgrind profile with no costs in it: nothing ran while collection was on, "
            "or the costs are in an earlier dump"
        )
    yield parser.hotspots()
    pid = parser.header.get("pid")
    yield Header(
        format="callgrind", is_trace=False, pid=pid, checksum=content.checksum, notes=notes
    )


def _number(text: str) -> int:
    return int(text, 16) if text.startswith("0x") else int(text)


class _Parser:
    """Sums the costs of one event: instructions, or the first event if those were not counted."""

    def __init__(self) -> None:
        self.header: dict[str, str] = {}
        self.self_costs: Counter[_Context] = Counter()
        self.bad_lines = 0
        self._tally = Tally()
        self._names: dict[tuple[str, str], str] = {}
        self._now: dict[str, str] = {}
        self._function: _Context | None = None
        self._callee: _Context | None = None
        self._calls: int | None = None
        self._arc_calls: Counter[tuple[_Context, _Context]] = Counter()
        self._arc_costs: Counter[tuple[_Context, _Context]] = Counter()
        self._event: str | None = None
        self._positions, self._column = 1, 0
        self._stated_total = 0
        self._is_closed = False

    def take(self, line: str) -> None:
        if line[:1] in _COST_LINE_STARTS:
            self._cost(line.split())
        elif key := _KEY.match(line):
            value = line[key.end() :].rstrip()
            (self._set if key[2] == "=" else self._describe)(key[1], value)
        elif line.strip() and not line.startswith("#"):
            raise ValueError(line)

    def _cost(self, fields: list[str]) -> None:
        calls, self._calls, self._is_closed = self._calls, None, False
        at = self._positions + self._column
        cost = _number(fields[at]) if at < len(fields) else 0
        if self._function is None or self._event is None:
            raise ValueError(fields)
        if calls is None:
            self.self_costs[self._function] += cost
        elif self._callee is not None:
            self._arc_calls[self._function, self._callee] += calls
            self._arc_costs[self._function, self._callee] += cost
            within_limit(len(self._arc_calls))

    def _set(self, key: str, value: str) -> None:
        now = self._now
        if key == "calls":
            self._calls = 0  # Even if the count is damaged, the next cost is not the caller's own.
            self._calls = _number(value.partition(" ")[0])
            now.pop("cob", None)
            now.pop("cfi", None)
        elif key == "fn":
            self._function = None
            self._function = self._context(self._name(key, value), now.get("ob"), now.get("fl"))
            now["fi"] = now.get("fl", "")
        elif key == "cfn":
            # A callee lies in the caller's object and in the current file, unless it says so.
            self._callee = None
            module, file = now.get("cob", now.get("ob")), now.get("cfi", now.get("fi"))
            self._callee = self._context(self._name(key, value), module, file)
        elif key in _NAME_SPACES:
            now[{"fe": "fi", "cfl": "cfi"}.get(key, key)] = name = self._name(key, value)
            if key == "fl":
                now["fi"] = name

    def _name(self, key: str, value: str) -> str:
        if not (short := _COMPRESSED.match(value)):
            return value
        if name := value[short.end() :]:
            self._names[_NAME_SPACES[key], short[1]] = name
            within_limit(len(self._names))
        return self._names[_NAME_SPACES[key], short[1]]

    def _context(self, name: str, module: str | None, file: str | None) -> _Context:
        plain = _RECURSION_DEPTH.sub("", name)
        module, file = (None if text == "???" else text for text in (module, file))
        return self._tally.function(plain, module, file), plain != name

    def _describe(self, key: str, value: str) -> None:
        if key in ("pid", "part", "thread", "creator", "cmd"):
            self.header.setdefault(key, value)
        elif key == "positions":
            self._positions = len(value.split())
        elif key == "events" and (events := value.split()):
            self._event = self._event or (_INSTRUCTIONS if _INSTRUCTIONS in events else events[0])
            if self._event not in events:
                raise Unreadable("a callgrind profile whose parts count different events")
            self._column = events.index(self._event)
        elif key == "totals" or (key == self._closing_key and self.self_costs):
            self._stated_total += sum(map(_number, value.split()[self._column :][:1]))
            self._is_closed = True

    @property
    def _is_callgrinds_own(self) -> bool:
        """Whether callgrind wrote the file. Others write no totals, and cachegrind no calls."""
        return self.header.get("creator", "").startswith("callgrind")

    @property
    def _closing_key(self) -> str | None:
        """The key of the line that ends a whole file. Cachegrind names a command but no creator."""
        if self._is_callgrinds_own:
            return "totals"
        is_cachegrinds = self.header.keys() == {"cmd"} and self._event == _INSTRUCTIONS
        return "summary" if is_cachegrinds and not self._arc_costs else None

    def notes(self) -> Iterator[Note]:
        total = self.self_costs.total()
        if not self._is_closed and self._closing_key:
            yield cut_short(
                f"it has no `{self._closing_key}:` line at its end, so costs are missing"
            )
        elif self._is_closed and total != self._stated_total:
            yield cut_short(f"its costs add up to {total:,}, not {self._stated_total:,} as it says")
        if self.bad_lines:
            message = f"left out {counted(self.bad_lines, 'line')} that could not be read"
            yield Note("unreadable_lines", message, self.bad_lines)

    def hotspots(self) -> Hotspots:
        tally, inclusive = self._tally, self._inclusive()
        for (function, _), cost in self.self_costs.items():
            tally.add(function, cost)
        for function, cost in inclusive.items():
            tally.add(function, 0, cost)
        for arc, calls in self._arc_calls.items():
            (caller, _), (callee, is_reentered) = arc
            tally.add(callee, 0, calls=calls)
            # What a function costs when it is entered again is within its first entry's cost.
            tally.add_arc(caller, callee, calls, 0 if is_reentered else self._arc_costs[arc])
        return tally.finish(
            "instructions" if self._event == _INSTRUCTIONS else str(self._event),
            unlisted=None if any(note.code == "cut_short" for note in self.notes()) else 0,
            dump=f"{self.header.get('part')}/{self.header.get('thread')}",
        )

    def _inclusive(self) -> dict[int, int]:
        """Return the cost of each function's outermost entries. An unmarked cycle has none."""
        if not self._arc_costs and not self._is_callgrinds_own:
            return {}
        costs = Counter({f: cost for (f, again), cost in self.self_costs.items() if not again})
        called: Counter[int] = Counter()
        for (caller, callee), cost in self._arc_costs.items():
            if caller != callee:
                costs[caller[0]] += 0 if caller[1] else cost
                called[callee[0]] += 0 if callee[1] else cost
        # callgrind_annotate goes by the callers, which may lack a call from before the counting.
        for function, cost in called.items():
            if cost >= max(_ALL_OF_IT * costs[function], self.self_costs[function, False]):
                costs[function] = cost
        if any(again for _, again in self.self_costs) or not self._arc_costs:
            return {function: cost for function, cost in costs.items() if cost}
        callers, callees = np.array([(a, b) for (a, _), (b, _) in self._arc_costs]).T
        cyclic = in_cycles(len(self._tally), callers, callees)
        return {function: cost for function, cost in costs.items() if not cyclic[function]}
