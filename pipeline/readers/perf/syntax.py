"""The lines of `perf script`. `-F` may leave out any field, but their order is fixed."""

import re
from typing import NamedTuple

from rankscope._pipeline.store.schema import NONE

_NUMBER = "[0-9]{1,9}"
_TASK = (
    rf"(?P<comm>.{{0,64}}?)(?:(?:^| +)(?:(?P<pid>-?{_NUMBER})/)?(?P<tid>-?{_NUMBER}))?"
    r"(?:(?:^| +)\[(?P<core>-?[0-9]{1,5})\])?"
)
_MISC_AND_DATE = r"(?: +[KUHGgMESp]{1,4}(?= ))?(?: +\d{4}-\d\d-\d\d [\d:.]+)?"
_TIME = r"(?:^| +)(?P<seconds>[0-9]{1,10})\.(?P<fraction>[0-9]{6}|[0-9]{9}):"
_PERIOD = r"(?: +(?P<period>[0-9]{1,18})(?= |$))?"
_EVENT = r"(?P<event>[A-Za-z][^ ]{0,200}):(?= |$)"
_TIMED = re.compile(
    rf"{_TASK}{_MISC_AND_DATE}{_TIME}"
    # Without an event's name, a number is an address if a symbol follows it.
    rf"(?: +(?P<period>[0-9]{{1,18}})(?= +[^ ]+:(?: |$)| +[0-9a-f]{{4,16}}(?: |$)|$))?"
    rf"(?: +(?!PERF_RECORD){_EVENT})?(?P<rest>.*)"
)
_UNTIMED = re.compile(rf"{_TASK}{_PERIOD}(?:^| +)(?:(?=PERF_RECORD_)|{_EVENT})(?P<rest>.*)")
_BARE = re.compile(rf"{_TASK}{_PERIOD}(?P<rest>(?:^| +)[0-9a-f]{{4,16}} [^ ].*|$)")
_NO_PADDING = " " * 100
_PADDED_PERIOD = 11
"""A period takes ten columns and a thread's id five, by which a lone number is told."""

_FRAME = re.compile(r"([0-9a-f]{1,16})(?: +(.*))?")
_ADDRESS_BEFORE = re.compile(r"[0-9a-f]{1,16} +(?=[0-9a-f]{4,16} [^(])")
_FIELDS_BEFORE = re.compile(r".* (?=[ 0-9a-f]{12}[0-9a-f]{4} [^ (])(?= *[0-9a-f]+ [^ (|])")
"""Such as `addr` with its symbol, `data_src` and `weight`. An address takes 16 columns."""
FIELDS_AFTER = re.compile(r"(?:^| +)(?:ABI:\d|ilen:|insn:|IPC:|0x[0-9a-f]+ ?/0x)")
"""Registers, instructions and branches. After a stack, they have a line of their own."""
_AFTER_MODULE = re.compile(r" \([/\[].*\)(?= )")
_OFFSET = re.compile(r"\+0x[0-9a-f]+$")
_MODULE = re.compile(r"(?:^| )\((?=[/\[]|inlined\)|[\w.+-]+\)$)")
_UNKNOWN = ("", "[unknown]")


class Record(NamedTuple):
    """The line that begins a sample, or that is a whole record of another kind."""

    comm: str
    pid: int | None
    tid: int | None
    core: int
    ns: int | None
    period: int | None
    event: str | None
    rest: str


class Frame(NamedTuple):
    address: str
    symbol: str | None
    module: str | None
    """A path, `inlined`, or None if it was not printed."""


def record_in(line: str, *, may_be_bare: bool = True) -> Record | None:
    """Parse a line without the blanks round it. A bare one has neither time nor event."""
    if _NO_PADDING in line:  # The patterns would take long to give up.
        return None
    found = _TIMED.fullmatch(line) or _UNTIMED.fullmatch(line)
    if not (found := found or (_BARE.fullmatch(line) if may_be_bare else None)):
        return None
    fields = found.groupdict()
    pid, tid, period = (int(fields[n]) if fields[n] else None for n in ("pid", "tid", "period"))
    comm, ns = fields["comm"], None
    if fields.get("seconds"):
        ns = int(fields["seconds"] + fields["fraction"].ljust(9, "0"))
    elif pid is None and tid is not None and not fields["core"]:
        width = found.end("tid") - found.end("comm")
        if period is None and width >= _PADDED_PERIOD:
            tid, period = None, tid
        elif period is not None and found.end("period") - found.end("tid") < _PADDED_PERIOD:
            comm, tid, period = f"{comm} {tid}", period, None
    core = int(fields["core"] or NONE)
    return Record(comm, pid, tid, core, ns, period, fields.get("event"), fields["rest"].strip())


def own_frame(rest: str) -> str:
    """Return the sampled place from among the fields of a sample that has no stack."""
    if after := FIELDS_AFTER.search(rest):
        rest = rest[: after.start()]
    if not rest.endswith(")") and (module := _AFTER_MODULE.search(rest)):
        rest = rest[: module.end()]
    before = _FIELDS_BEFORE.match(rest)
    return rest[before.end() :].lstrip() if before else rest


def frame_in(text: str) -> Frame | None:
    """Parse `ADDRESS SYMBOL+0x1f (MODULE)`. Symbols and paths may hold blanks and brackets."""
    if data_address := _ADDRESS_BEFORE.match(text):
        text = text[data_address.end() :]
    if not (found := _FRAME.fullmatch(text)):
        return None
    symbol, module = found[2] or "", None
    if symbol.endswith(")"):
        openings = list(_MODULE.finditer(symbol.removesuffix(" (deleted))")))
        if openings:
            module = symbol[openings[-1].end() : -1].removesuffix(" (deleted)")
            symbol = symbol[: openings[-1].start()]
    symbol = _OFFSET.sub("", symbol)
    return Frame(found[1], None if symbol in _UNKNOWN else symbol, module)
