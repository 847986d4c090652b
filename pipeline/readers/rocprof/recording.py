"""One process's records, the same from each of rocprofv3's formats, at 48 bytes each."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rankscope._base.wording import printable
from rankscope._pipeline.readers import ranges
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import NONE, Note

_WIDTH = 6
_LARGEST = 2**62
_MOST_GPUS = 1 << 16

# The key in Kineto's `deviceProperties`, which has no `gfxTarget`, and the field of an agent.
_PROPERTIES = {
    "numSms": "cu_count",
    "gfxTarget": "gfx_target_version",
    "warpSize": "wave_front_size",
    "maxThreadsPerBlock": "workgroup_max_size",
}


class Kernel(NamedTuple):
    name: str
    gpu: int
    stream: str
    workgroup: tuple[int, ...]
    grid: tuple[int, ...]
    """In work-items, where CUDA counts blocks."""


class Copy(NamedTuple):
    direction: str
    gpus: tuple[int, int]
    """The source and the destination. `NONE` is the host."""
    stream: str


class Call(NamedTuple):
    """A call of HIP or RCCL."""

    name: str
    thread: int


class Marked(NamedTuple):
    range: ranges.Range
    thread: int


What = Kernel | Copy | Call | Marked


@dataclass
class Recording:
    host: str | None = None
    pid: int | None = None
    gpus: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By their number on the node."""
    marks: ranges.Marks = field(default_factory=ranges.Marks)
    notes: list[Note] = field(default_factory=list)
    codes: dict[What, int] = field(default_factory=dict)
    _numbers: "array[int]" = field(default_factory=lambda: array("q"))

    def __len__(self) -> int:
        return len(self._numbers) // _WIDTH

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        """Yield start, end, correlation, bytes, sequence number and the code of what it was."""
        return zip(*[iter(self._numbers)] * _WIDTH, strict=True)

    def add(
        self,
        what: What,
        start: int,
        end: int,
        correlation: int,
        size: int = NONE,
        sequence: int = NONE,
    ) -> None:
        # A time that was never taken may be 2**64 - 1. Zero marks it as impossible too.
        if not 0 < start <= end < _LARGEST:
            start, end = 1, 0
        correlation = correlation if 0 < correlation < _LARGEST else NONE
        size = size if 0 <= size < _LARGEST else NONE
        code = self.codes.setdefault(what, len(self.codes))
        self._numbers.extend((start, end, correlation, size, sequence, code))

    def add_call(
        self, domain: str, name: str, thread: int, start: int, end: int, correlation: int
    ) -> None:
        """Add a record of an API. HSA lies below HIP, and the compiler's calls say nothing."""
        if domain.startswith(("HIP_RUNTIME", "RCCL")):
            self.add(Call(name, thread), start, end, correlation)
        # Where a record has no message, the tool puts the name of ROCTx's function.
        elif domain.startswith("MARKER_CORE") and not name.startswith("roctx"):
            if start == end:
                self.marks.add(name, start)
            else:
                found, sequence = ranges.parsed(name)
                self.add(Marked(found, thread), start, end, NONE, sequence=sequence)

    def add_gpu(self, number: int, agent: Mapping[str, Any]) -> None:
        if not 0 <= number < _MOST_GPUS:
            raise Unreadable(f"a damaged recording of rocprofv3: it has a GPU number {number}")
        known: dict[str, Any] = {"id": number}
        if name := agent.get("product_name") or agent.get("name"):
            known["name"] = printable(str(name)).strip()
        for key, own in _PROPERTIES.items():
            if isinstance(value := agent.get(own), int) and 0 < value < _LARGEST:
                known[key] = value
        self.gpus[number] = known


def stream_of(stream: int | None, queue: int | None = None) -> str:
    """Name the lane of some work. Before ROCm 7, only a kernel's hardware queue is known."""
    if stream is not None:
        return str(stream)
    return "copies" if queue is None else f"queue {queue}"
