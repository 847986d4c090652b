"""What a reader yields for each process in its file."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from rankscope._pipeline.store.schema import Columns, Note, Role, RunInfo
from rankscope._pipeline.store.stalls.states import Flight


@dataclass(frozen=True)
class Batch:
    """Some events of one process, with the strings that they use for the first time."""

    columns: Columns
    new_strings: list[str]


class CostProfile(msgspec.Struct, frozen=True, kw_only=True):
    """The unit, total and view of a process's untimed costs."""

    unit: str
    """`s` or `instructions`; otherwise the tool's own word, such as `samples`."""
    total: float | None
    """The cost of the whole process, which is more than its functions' if some are not listed."""
    view: Literal["functions", "tree", "summary"] = "functions"
    """A tool may report one measurement in several views. The earliest in this list counts."""
    costliest: dict[str, float] = {}
    """A few functions and their self costs, by which a merge tells what belongs together."""
    dump: str | None = None
    """Which thread or stretch of the process this is, if the tool writes several files."""
    is_node_wide: bool = False
    """Whether it may cover every rank on the node, not only the one that it names."""


@dataclass(frozen=True)
class Hotspots:
    """The untimed costs of one process. `readers.tally.Tally` builds them."""

    profile: CostProfile
    functions: Columns
    """`function`, `module`, `file`, `line`, `self_cost`, `inclusive_cost` and `calls`. What was
    not recorded is None in text, NaN in a cost and `NONE` in a count."""
    arcs: Columns
    """`caller` and `callee` (rows of `functions`), `calls` and the inclusive `cost` of those."""
    stacks: Columns
    """A measured call tree: `parent` (an earlier row, or `NONE`), `function` and `self_cost`."""


class StepTiming(msgspec.Struct, frozen=True, array_like=True):
    """A step as capture timed it, under the profiler or not."""

    step: int
    phase: str
    duration_ns: int
    samples: int | None
    tokens: int | None = None


class Capture(msgspec.Struct, frozen=True):
    """The facts that capture recorded of a rank, beyond its trace."""

    step_source: str | None
    steady: bool | None
    reason: str | None
    trace: str | None
    timings: list[StepTiming]
    input_shape: list[int]
    gloo_threads: list[int]
    context: msgspec.Raw
    """A JSON object, left undecoded because it may be large."""


class GroupInfo(msgspec.Struct, frozen=True):
    name: str
    size: int
    members: str
    uses_gloo: bool
    role: Role | None = None
    """As its description names it."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The process that recorded the batches before it. A reader yields one for each."""

    format: str
    is_trace: bool = True
    """False for a file that accompanies a trace, over the same time, or has only hotspots."""
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    pid: str | None = None
    program: str | None = None
    """The process's short name, where a file may hold unrelated ones."""
    running_ns: int | None = None
    """Its time on a core, in such a file, unless samples tell that."""
    base_ns: int | None = None
    """Added to `start_ns`, it gives the host's wall clock."""
    checksum: int | None = None
    groups: list[GroupInfo] = []
    devices: list[dict[str, Any]] = []
    capture: Capture | None = None
    flight: Flight | None = None
    stated: RunInfo | None = None
    """The whole run, where the file has results and no process's events."""
    notes: list[Note] = []

    @property
    def is_cut(self) -> bool:
        return any(note.code in ("cut_short", "corrupt") for note in self.notes)


@dataclass(frozen=True)
class Joined:
    """Stands for a `Header` where the batches before it turn out to be of several ranks."""

    headers: dict[int, Header]
    rank_of_thread: dict[str, int]
    """The events of any other thread belong to the same rank as the event before them."""
