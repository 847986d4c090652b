"""What capture found out about a rank besides its steps, as typed records."""

from typing import Any

import msgspec

from rankscope._pipeline.store.handover import Capture
from rankscope._pipeline.store.schema import Schedule

CAPTURE_THREAD = "capture"
"""The thread of capture's own spans. Its pauses are those of the thread that takes the steps."""
SUMS = ("all_reduce", "reduce_scatter")
CROWDED = 0.15
"""From this share of a step spent in line for a core, ranks are late by chance."""
_LEAST_BUCKET = 32
"""Elements in a flat buffer of gradients. A shorter vector may hold metrics."""


class Loader(msgspec.Struct, frozen=True):
    workers: int
    pin_memory: bool
    persistent: bool
    iterable: bool
    place: str | None = None


class Feed(msgspec.Struct, frozen=True):
    """Input that comes from no DataLoader."""

    source: str
    """`dali`, `webdataset`, `datasets`, `queue`, or `code` for any other."""
    place: str | None = None
    """Of the loop's statement that waits for it."""
    maker: str | None = None
    """The place inside that statement at which most of the time passes."""


class Ddp(msgspec.Struct, frozen=True):
    bucket_bytes: int
    find_unused_parameters: bool
    has_hook: bool


class Checkpoint(msgspec.Struct, frozen=True):
    function: str
    place: str | None = None


class LinkProbe(msgspec.Struct, frozen=True):
    all_reduce: list[tuple[int, int]] = []
    """Bytes, and nanoseconds on the slowest rank."""
    received: list[tuple[int, int, int]] = []
    """The sender's rank, bytes and nanoseconds."""


class Exchange(msgspec.Struct, frozen=True):
    op: str
    """A collective, `send`, or one of these facts:

    `ddp`, `tensor`, `pipeline`, `context`: torch was told to parallelise over the members.
    `shard`, `replicate`: so was FSDP.
    `split_input`: one of those splits the first dimension of an input.
    `global_input`: the model's input is a DTensor, whose shape covers the members.
    `unseen`: a collective was called from C++ inside the model.
    `given_gradient`: the backward pass did not start from a loss.
    """
    members: str
    """`start:stop:step`, a list with commas, or empty for all ranks."""
    phase: str | None = None
    """`model`; `forward`, from there to the backward pass; `backward`; or `update`, after it."""
    dimensions: int = 0
    elements: int = 0
    differentiable: bool = False
    like_batch: bool = False
    """The tensor has a row for each sample or token of the model's input."""
    like_parameter: bool = False
    """It has the shape of one of the model's parameters."""

    @property
    def reduces_gradients(self) -> bool:
        if self.op not in SUMS or self.phase not in ("backward", "update"):
            return self.op == "ddp"
        if self.dimensions < 2:
            return self.elements >= _LEAST_BUCKET
        return self.like_parameter and (self.phase == "update" or not self.like_batch)


class Counters(msgspec.Struct, frozen=True):
    """Counters of the process, sampled at the same times."""

    time_ns: list[float] = []
    cpu_user_s: list[float] = []
    cpu_system_s: list[float] = []
    involuntary_switches: list[float] = []
    stolen_s: list[float | None] = []
    gpu_use_share: list[float | None] = []
    gpu_power_w: list[float | None] = []
    gpu_clock_mhz: list[float | None] = []
    gpu_top_clock_mhz: list[float | None] = []
    gpu_reasons: list[float | None] = []
    gpu_memory_bytes: list[float | None] = []


class Stacks(msgspec.Struct, frozen=True):
    """The Python stacks of the training thread in the profiled steps."""

    frames: list[tuple[str, int, str, bool]] = []
    """The file, line and function, and whether they are of an installed package."""
    stacks: list[list[int]] = []
    """Rows of `frames`, from the outside in."""
    samples: list[tuple[int, int]] = []
    """The wall clock and a row of `stacks`, at even intervals."""
    calls: list[tuple[int, int]] = []
    """The same, just after each request for a collective."""
    busy_thread: int | None = None
    """The usual stack of another thread of the script that used a tenth of a core or more."""


class Gpus(msgspec.Struct, frozen=True):
    used: list[int]
    """A checksum of the UUID of each GPU on which the rank has held memory."""
    near_cores: list[int]


class Fabric(msgspec.Struct, frozen=True):
    """The InfiniBand, RoCE, EFA or Slingshot cards on the node of a rank that uses NCCL."""

    cards: list[str]
    is_open: bool
    network: str | None = None
    """As NCCL's log names it, with libfabric's provider after a slash."""


class Reads(msgspec.Struct, frozen=True):
    """Sums over the first batches that DataLoaders fetched."""

    fetches: int = 0
    fetch_ns: int = 0
    blocked_ns: int = 0
    bytes: int = 0
    opens: int = 0
    files: int = 0


class Inputs(msgspec.Struct, frozen=True):
    """What the model was given in its first calls."""

    checksums: list[int] = []
    are_whole_numbers: bool = False


class Compiled(msgspec.Struct, frozen=True):
    steps_ns: list[tuple[int, int]]
    """Each step in which torch.compile compiled, and for how long."""
    repeats: int
    """The most times that one function was compiled again."""
    repeated_at: str | None
    gave_up: bool
    breaks: int
    """The lines at which a graph breaks."""
    broken_at: str | None


class Seen(msgspec.Struct, frozen=True):
    """How often a kind of pause came, and in which steps first and last."""

    count: int
    first: int
    last: int
    place: str | None = None
    period: float | None = None
    """In steps, if a trainer states it."""


class Journal(msgspec.Struct, frozen=True):
    """Every step of the job, as `capture/journal.py` sums them up."""

    is_whole: bool
    """The job was left to run, and not stopped early."""
    steps: int
    marks_ns: dict[str, int]
    """The points of the start-up, from Python's start."""
    blocks: dict[str, list[int]]
    """Sums over blocks of steps, from the third step on."""
    pauses: dict[str, Seen]
    own_ns: int
    """Spent on saving the trace."""
    since_ns: int
    """From the last step to the writing of the record."""
    last_step_at_ns: int
    recent_ns: int
    memory_limit_bytes: int
    gpu_limit_bytes: int = 0
    startup_queued_ns: int = 0
    """The part of the start-up that was spent in line for a core."""


class Context(msgspec.Struct, frozen=True):
    """The fields of a rank's context that analyses read. A missing one has its default."""

    versions: dict[str, str] = {}
    cpu_count: int | None = None
    cpu_affinity: list[int] = []
    cpu_affinity_at_start: list[int] = []
    torch_threads: int | None = None
    device_name: str | None = None
    environment: dict[str, str] = {}
    loader: Loader | None = None
    """The one that was waited for longest."""
    feed: Feed | None = None
    """Set if other input was waited for longer than DataLoaders."""
    ddp: Ddp | None = None
    checkpoint: Checkpoint | None = None
    anomaly_detection: bool = False
    places: dict[str, str | None] = {}
    """Where the script made each setting, such as `DistributedDataParallel`."""
    stacks: Stacks = Stacks()
    backward_passes: int = 0
    cpu_peaks: dict[str, Any] | None = None
    clock_probe: list[tuple[int, int]] = []
    """The wall clock on entering and leaving tiny all-reduces."""
    link_probe: LinkProbe = LinkProbe()
    exchanges: list[Exchange] = []
    schedule: Schedule | None = None
    group_names: list[tuple[str, str]] = []
    """The description of a process group, or a mesh's dimension, and its members."""
    peers: list[tuple[int, int]] = []
    """The other end of each send and receive: its number in the group, and its rank."""
    pauses: dict[str, list[int]] = {}
    """For each counter, its nanoseconds in every step."""
    samples: Counters = Counters()
    trains_on_cpu: bool = False
    gpus: Gpus | None = None
    fabric: Fabric | None = None
    reads: Reads = Reads()
    inputs: Inputs = Inputs()
    compiled: Compiled | None = None
    journal: Journal | None = None
    profiled_pause: str | None = None
    """An `evaluation` or a `rollout` that fell into the profiled steps."""
    trainer: str | None = None
    """`lightning` or `transformers`, if its Trainer runs the loop."""


def convert_context(given: dict[str, Any]) -> tuple[Context, list[str]]:
    """Return the context, and the names of the fields that were left out for their type."""
    values, unfit = {}, []
    for field in _FIELDS:
        try:
            if field.name in given:
                values[field.name] = msgspec.convert(given[field.name], field.type)
        except msgspec.ValidationError:
            unfit.append(field.name)
    return Context(**values), unfit


def context_of(capture: Capture | None) -> Context:
    return convert_context(msgspec.json.decode(capture.context))[0] if capture else Context()


_FIELDS = msgspec.structs.fields(Context)
