"""What a launcher tells the ranks, through one environment variable."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

VARIABLE = "RANKSCOPE_CAPTURE"


@dataclass(frozen=True)
class Settings:
    out_dir: str
    """Where every rank leaves its record and its trace."""
    profiler: str = "torch"
    """A name from `profilers`; `none` times steps only."""
    tool_options: list[str] = field(default_factory=list)
    """The user's own, for a tool that the rank attaches."""
    native: bool = False
    """The program was taken for one without Python, so its tool is on from start to end."""
    sole_script: bool = True
    """The command is one Python script. Else the first Python to run may be a mere helper."""
    warmup_steps: int | None = None
    """None: until step time is steady."""
    timed_steps: int | None = None
    """None: until the estimate of step time is tight enough."""
    profiled_steps: int = 5
    stop: bool = True
    """End the job after the window."""
    overtime_s: float = 0
    """The longest that the job may go on before that, for a pause to show its period."""
    snapshots: bool = False
    """Profile further windows later on: see `snapshots`."""
    traced_ranks: list[int] | None = None
    """None: all. The other ranks are timed only."""
    staging_dir: str | None = None
    """Node-local storage, with `$VARIABLES` expanded on the node. None: the temporary folder."""
    record_shapes: bool = True
    modules: bool = True
    """Name the calls of modules in a trace."""
    with_stack: bool = False
    profile_memory: bool = False
    step_source: str = "auto"
    """`auto`, or one of `optimizer`, `module`, `marker` and `whole` to rule the others out."""
    horovod_timeline: bool = False
    """Also record Horovod's timeline, which keeps a core of rank 0 busy from the start."""
    probe: bool = False
    """Time collectives of several sizes before the early stop."""
    peer_timeout_s: float = 300.0
    """The longest that a rank waits for the others, to stop together."""
    whole_limit_s: float = 30.0
    """A script without steps is profiled for at most this long."""
    changes: dict[str, Any] = field(default_factory=dict)
    """What a trial of `verify` alters: see `trials`."""
    programs: str | None = None
    """The folder of rankscope's own programs, which has py-spy."""
    job: str | None = None
    """Under `record`, the job that this run is in, or "". Any other job gets a run of its own."""

    def traces(self, rank: int) -> bool:
        return self.traced_ranks is None or rank in self.traced_ranks

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> Settings:
        """Decode settings, less unknown ones: a later release may resume with this capture."""
        known = cls.__dataclass_fields__
        return cls(**{name: value for name, value in json.loads(text).items() if name in known})
