"""rocprofv3's CSV: a file for each kind of record, whose columns differ between versions."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rankscope._pipeline.readers.delimited.dialect import Dialect, dialect_of
from rankscope._pipeline.readers.delimited.numbers import whole_number
from rankscope._pipeline.readers.rocprof.recording import Copy, Kernel, Recording, stream_of
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import cut_short, lines_of
from rankscope._pipeline.store.schema import NONE, Note

# In the order of reading. The last of these comes from `rocpd convert`.
_READ = (
    *("agent_info", "kernel_trace", "memory_copy_trace", "hip_api_trace", "marker_api_trace"),
    *("rccl_api_trace", "regions_trace"),
)
_NAME = re.compile(rf"(.*?)(?:{'|'.join(_READ)})\.csv(?:\.gz)?")
_SUMMARY = re.compile(
    r"(.*?)(?:(?:kernel|domain|memory_copy|memory_allocation|scratch_memory|[a-z]+_api)_stats"
    r"|(?:[a-z]+_api|memory_allocation|scratch_memory|hip_event|graph_launch)_trace)"
    r"\.csv(?:\.gz)?"
)
_TIMES = ("start_timestamp", "end_timestamp")
_TABLES = {
    "kernels": {"kind", "agent_id", "kernel_name", *_TIMES},
    "copies": {"direction", "source_agent_id", "destination_agent_id", *_TIMES},
    "calls": {"domain", "function", "thread_id", *_TIMES},
    "agents": {"logical_node_id", "agent_type"},
}
_HEADINGS = set().union(*_TABLES.values())
_MOST_LINES_BEFORE = 20
_EXPONENT = re.compile(r"([1-9])[.,]([0-9]{1,19})[eE]\+?([0-9]{1,2})")
_AGENT = re.compile(r"(?:(Agent|CPU|GPU) )?([0-9]{1,5})")


class _Row(dict[str, str]):
    def number(self, heading: str, default: int | None = None) -> int:
        if default is not None and heading not in self:
            return default
        cell = self[heading].strip()
        if cell.isdecimal() and len(cell) <= 20:
            return int(cell)
        if whole_number(cell) is not None:
            return int(re.sub(r"[.,]0{1,2}$|\D", "", cell))
        if (found := _EXPONENT.fullmatch(cell)) and len(found[2]) == int(found[3]):
            return int(found[1] + found[2])
        hint = ": a spreadsheet has rounded it" if "e+" in cell.lower() else ""
        raise ValueError(f"{heading} is `{cell[:40]}`, and no whole number{hint}")


def recognises(head: bytes) -> bool:
    lowered = head.lower()
    if b"start_timestamp" not in lowered and b"agent_type" not in lowered:
        return False
    return _header(iter(head.decode(errors="replace").splitlines())) is not None


def family(path: Path) -> list[Path]:
    """Return the files of the process that this file is of. Their names start alike."""
    if not (found := _NAME.fullmatch(path.name)):
        return [path]
    members = []
    for kind in _READ:
        files = [path.with_name(f"{found[1]}{kind}.csv{suffix}") for suffix in ("", ".gz")]
        members += [path] if path in files else [file for file in files if file.is_file()][:1]
    return members


def without_relatives(files: list[Path]) -> list[Path]:
    """Keep one file of each process, which stands for the others and for their statistics."""
    leads: dict[tuple[Path, str], Path] = {}
    for path in sorted(files, key=lambda path: "kernel_trace" not in path.name):
        if found := _NAME.fullmatch(path.name):
            leads.setdefault((path.parent, found[1]), path)

    def is_kept(path: Path) -> bool:
        found = _NAME.fullmatch(path.name) or _SUMMARY.fullmatch(path.name)
        return not found or leads.get((path.parent, found[1]), path) == path

    return list(filter(is_kept, files))


def recordings(path: Path) -> Iterator[Recording]:
    # `rocpd convert` writes all its processes into the same files.
    found: dict[str, Recording] = defaultdict(Recording)
    agents: dict[str, dict[int, int]] = defaultdict(dict)
    notes: list[Note] = []
    for file in family(path):
        try:
            _read_file(file, found, agents, notes)
        except Unreadable as error:
            raise Unreadable(str(error) if file == path else f"{file.name}: {error}") from error
    for recording in list(found.values()) or [Recording()]:
        recording.notes += notes
        yield recording


def _header(lines: Iterator[str]) -> tuple[str, list[str], Dialect, int] | None:
    """Find the kind of table, its headings, their dialect and the number of their line."""
    for number, line in enumerate(islice(lines, _MOST_LINES_BEFORE), start=1):
        dialect = dialect_of(line[:4096], "", lambda cell: _heading(cell) in _HEADINGS)
        if dialect and len(dialect.delimiter) == 1:
            headings = list(map(_heading, dialect.split(line)))
            for table, needed in _TABLES.items():
                if needed.issubset(headings):
                    return table, headings, dialect, number
    return None


def _heading(cell: str) -> str:
    return cell.strip(' "').lower().replace(" ", "_")


def _read_file(
    path: Path, found: dict[str, Recording], agents: dict[str, dict[int, int]], notes: list[Note]
) -> None:
    content = Content(path)
    lines = lines_of(content)
    if not (header := _header(lines)):
        raise Unreadable("no table of rocprofv3, though it is named as one of this process's")
    table, headings, dialect, first = header
    reader = csv.reader(_ended(lines), delimiter=dialect.delimiter, skipinitialspace=True)
    problem, is_cut = None, False
    with suppress(csv.Error):
        for cells in reader:
            if not any(map(str.strip, cells)) or _heading(cells[0]) == headings[0] != "":
                continue
            if problem:
                raise Unreadable(problem)
            row = _Row(zip(headings, cells, strict=False))
            guid = row.get("guid", "")
            try:
                if len(cells) < len(headings) or any(cells[len(headings) :]):
                    raise ValueError(f"it has {len(cells)} cells for {len(headings)} headings")
                _add(table, row, found[guid], agents[guid])
            except ValueError as error:
                problem = f"line {first + reader.line_num} of rocprofv3's CSV: {error}"
                is_cut = len(cells) < len(headings) or not cells[-1]
    if next(lines, None) is not None:
        raise Unreadable(f"line {first + reader.line_num} of rocprofv3's CSV has no closing quote")
    if problem and not is_cut:
        raise Unreadable(problem)
    if is_cut or content.is_cut:
        notes.append(cut_short(f"the {table} before that place are kept"))


def _ended(lines: Iterator[str]) -> Iterator[str]:
    return (f"{line}\n" for line in lines)


def _add(table: str, row: _Row, recording: Recording, gpus: dict[int, int]) -> None:
    if table == "agents":
        if row["agent_type"].strip() == "GPU":
            number = gpus.setdefault(row.number("logical_node_id"), len(gpus))
            facts = {k: int(v) if v.isdecimal() and len(v) < 19 else v for k, v in row.items()}
            recording.add_gpu(number, facts)
        return
    times = (*map(row.number, _TIMES), row.number("correlation_id", default=NONE))
    if table == "calls":
        recording.pid = recording.pid or row.number("process_id", default=0) or None
        recording.add_call(
            row["domain"].strip(), row["function"].strip(), row.number("thread_id"), *times
        )
        return
    stream = row.number("stream_id") if "stream_id" in row else None
    if table == "copies":
        source, target = (_gpu(row[f"{end}_agent_id"], gpus) for end in ("source", "destination"))
        recording.add(Copy(row["direction"], (source, target), stream_of(stream)), *times)
        return
    workgroup, grid = (
        tuple(row.number(f"{what}_size_{axis}", default=0) for axis in "xyz")
        for what in ("workgroup", "grid")
    )
    lane = stream_of(stream, row.number("queue_id", default=0))
    gpu = max(0, _gpu(row["agent_id"], gpus))
    recording.add(Kernel(row["kernel_name"].strip(), gpu, lane, workgroup, grid), *times)


def _gpu(cell: str, gpus: dict[int, int]) -> int:
    """Return an agent's number among the GPUs, or among all agents if these are not listed."""
    if not (found := _AGENT.fullmatch(cell.strip())):
        raise ValueError(f"`{cell[:40]}` is no agent")
    if found[1] == "GPU" or not (gpus or found[1] == "CPU"):
        return int(found[2])
    return NONE if found[1] == "CPU" else gpus.get(int(found[2]), NONE)
