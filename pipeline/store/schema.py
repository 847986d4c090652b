"""The events and the runs that the store keeps. docs/reference/store.md describes the file."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rankscope._pipeline.store.model_profile import ModelProfile
from rankscope._pipeline.store.stalls.states import Stall

FORMAT_NAME = "rankscope-store"
FORMAT_VERSION = 1

Array = NDArray[Any]
Columns = dict[str, Array]

NONE = -1
"""In a column of counts, ids or codes: not recorded."""

MAX_RANKS = 1 << 22
"""A file that states a higher rank or size is not believed."""

HOROVOD_GROUP = "horovod"
"""The process group of Horovod's collectives among all ranks."""

NCCL_TESTS = "nccl-tests"
TIMINGS = "timings"
AT_STEP = " at step "
"""The profiler of a run that measured the network, and no training."""

FLIGHT_RECORDER = "flight_recorder"
ROCPROF = "rocprofv3"


class Kind(IntEnum):
    """The kind of an event. The tens give its layer. The numbers are part of the format."""

    PYTHON = 0
    ANNOTATION = 1
    STEP = 2
    INPUT = 3
    OPTIMIZER = 4
    GARBAGE_COLLECTION = 5
    CHECKPOINT = 6
    MODULE = 7
    """A call of an `nn.Module`."""
    OTHER = 9
    OPERATOR = 10
    WRAPPER = 11
    """An operator that encloses others or blocks, and computes nothing itself."""
    BACKWARD = 12
    """The wrapper in which autograd runs one node."""
    RUNTIME = 20
    LAUNCH = 21
    """A runtime call that must lead to a kernel."""
    SYNC_RECORD = 22
    KERNEL = 30
    COMM_KERNEL = 31
    COPY = 32
    MEMSET = 33
    COMM_CALL = 40
    """The host asks for a collective, which runs elsewhere."""
    COMM_SPAN = 41
    """A collective runs on the host."""
    HOROVOD_PHASE = 42
    OS_CALL = 50
    """A thread is inside the C library or the kernel, such as in `poll` or `read`."""
    RUNNING = 51
    """A thread has a core. In all three states `thread` is `pid/tid` and `name` the state in words.
    `detail` may have the `core`, and the thread's own `task` name."""
    WAITING_FOR_CORE = 52
    """A thread could run. `detail` may have the `holder`, the task that had its core longest.
    It has `estimated` if only the sum of such waits, and the end of each, were measured."""
    BLOCKED = 53
    """A thread sleeps. `detail` may have the `waker`. It has `until_running` if the wake-up was not
    recorded: then the event also holds the wait for a core that followed."""
    SYSTEM_CALL = 54
    """Like `OS_CALL`, but by another tool than the rank's trace, as are the next two. The clocks of
    two tools agree only nearly, so these events are never nested among operators."""
    LOCK_WAIT = 55
    DISK_REQUEST = 56
    """It goes on while its thread does other things, so its `thread` is `disk`."""
    ALLOCATION = 60
    RELEASE = 61


DEVICE_WORK = (Kind.KERNEL, Kind.COMM_KERNEL, Kind.COPY, Kind.MEMSET)
RUNTIME_CALLS = (Kind.RUNTIME, Kind.LAUNCH)
STATE_NAMES = {
    Kind.RUNNING: "running",
    Kind.WAITING_FOR_CORE: "waiting for a core",
    Kind.BLOCKED: "blocked",
}
THREAD_STATES = tuple(STATE_NAMES)
OS_CALLS = (Kind.OS_CALL, Kind.SYSTEM_CALL, Kind.LOCK_WAIT, Kind.DISK_REQUEST)
SYSTEM = (*OS_CALLS, *THREAD_STATES)


def is_among(kinds: Array, wanted: Iterable[Kind]) -> Array:
    """Return which values of a `kind` column are wanted. It is far quicker than `np.isin`."""
    table = np.zeros(128, bool)
    table[list(wanted)] = True
    return table.take(kinds)


EVENT_COLUMNS: dict[str, type[np.generic]] = {
    "start_ns": np.int64,
    "duration_ns": np.int64,
    "kind": np.int8,
    "name": np.int32,
    "thread": np.int32,
    "device": np.int32,
    "correlation": np.int64,
    "bytes": np.int64,
    "detail": np.int32,
}
"""`name`, `thread` and `detail` (a JSON object) are codes into the part's strings. Device work
shares its `correlation` with the runtime call that launched it. For an operator that column holds
autograd's sequence number, and for a memory event the address."""


class Note(msgspec.Struct, frozen=True):
    """A repair, a gap or an assumption."""

    code: str
    message: str
    count: int = 1
    file: str | None = None
    rank: int | None = None
    level: Literal["warning", "info"] = "warning"


Role = Literal["data", "shard", "tensor", "pipeline", "context", "expert", "unknown"]
"""What a process group divides among its ranks."""


class StatedGroup(msgspec.Struct, frozen=True, array_like=True):
    """Ranks whose role the program states."""

    role: Role
    members: tuple[int, ...]
    basis: Literal["torch", "name"]
    """Whether torch was asked to parallelise over them, or their group is named so."""
    name: str | None = None
    """The group's name in the traces."""


class Schedule(msgspec.Struct, frozen=True):
    name: str
    """The class in torch.distributed.pipelining, such as `ScheduleGPipe`."""
    micro_batches: int
    stages: int
    """Of the whole model: more than the pipeline's ranks if each holds several."""


class Sweep(msgspec.Struct, frozen=True):
    """The times that nccl-tests measured for one operation, at one size of job."""

    op: str
    ranks: int
    nodes: int
    device: str
    sizes: list[int]
    """Bytes, in rising order."""
    times_us: list[float]


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """A step as a table of timings states it."""

    step_us: float
    comm_us: float | None = None
    tensor: int = 1
    pipeline: int = 1
    micro_batches: int | None = None
    tokens: int | None = None
    has_ranks: bool = True
    """If the table gives only nodes, each counts as a rank."""


class CommCall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One rank's share in a collective, a send or a receive."""

    op: str
    issue_ns: int
    start_ns: int
    end_ns: int
    on_device: bool
    payload: int | None = None
    """Bytes that this rank put in."""
    group: str | None = None
    members: str | None = None
    group_size: int | None = None
    role: Role | None = None
    """As the description of its group names it."""
    seq: int | None = None
    tag: str | None = None
    """A name that the collective has on every rank."""
    peer: int | None = None
    group_rank: int | None = None
    """This rank's number within the group, where `peer` is numbered that way too."""
    thread: int | None = None
    """The gloo worker that ran it."""
    step: int | None = None


class TrialResult(msgspec.Struct, frozen=True, kw_only=True):
    """The verdict of `verify` on one change. docs/reference/tables.md describes the fields."""

    trial: str
    change: str
    verdict: Literal["confirmed", "no_effect", "worse", "inconclusive", "failed", "untested"]
    cause: str | None = None
    rule: str | None = None
    predicted_speedup: float | None = None
    basis: str | None = None
    measured_speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    changes_numerics: bool | None = None
    compared: Literal["step_time", "throughput"] | None = None
    baseline_step_us: float | None = None
    trial_step_us: float | None = None
    repeats: int = 0
    parts: int = 1
    """The number of changes that were tried together."""
    note: str | None = None


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A run's provenance. Traces that came without a campaign have little more than a name."""

    name: str
    config: str
    profiler: str
    campaign: str | None = None
    state: str = "completed"
    repeat: int = 0
    parameters: dict[str, str] = {}
    command: list[str] = []
    """With `***` for each value that is not known to be harmless."""
    version: str | None = None
    """A digest of the user's code, as the run read it."""
    commit: str | None = None
    """Of git, in the working folder."""
    ranks: int | None = None
    nodes: int | None = None
    mode: str | None = None
    samples_per_step: int | None = None
    groups: list[StatedGroup] = []
    schedule: Schedule | None = None
    sequence_parts: int | None = None
    """The ranks among which each sequence is divided, if that is known."""
    cause: str | None = None
    reason: str | None = None
    last_lines: str | None = None
    log: str | None = None
    """Of a run that did not complete: the file or folder to read, within the campaign's."""
    stall: Stall | None = None
    """Where its ranks stood, if it hung."""
    job_id: str | None = None
    cluster: str | None = None
    where: str | None = None
    stops_early: bool = False
    switched_on: list[str] = []
    """The switches of its `window` that were on, such as `with_stack`."""
    site: str | None = None
    gpus: int | None = None
    link_gb_s: float | None = None
    sweeps: list[Sweep] = []
    """Those that the site names. A run of nccl-tests has its own."""
    timing: Timing | None = None
    model: ModelProfile | None = None
    snapshot_step: int | None = None
    """Set for a later window of another run, whose name it has before `AT_STEP`."""
    charge_per_node_hour: float | None = None
    charge_unit: str | None = None
    exclusive: bool = False
    peaks: dict[str, float] = {}
    advice: dict[str, Any] = {}
    """That section of the site file."""
    latency_limit_ms: float | None = None
    wall_s: float | None = None
    output_bytes: int | None = None
    kinds: list[int] = []
    """Each `Kind` of event that its profiler recorded."""
    trials: list[TrialResult] = []
    notes: list[Note] = []

    @property
    def tools(self) -> list[str]:
        """The profilers that ran, such as the two of `torch+perf`."""
        return self.profiler.split("+")
