"""A campaign as the user states it, in a file or in flags."""

import math
import re
import shlex
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    model_validator,
)

from rankscope._pipeline.campaign.documents import Key, nearest
from rankscope._pipeline.campaign.folder import Mode
from rankscope._pipeline.campaign.profiler_values import (
    ProfilerName,
    ProfilerOptions,
    Ranks,
    together,
)
from rankscope._pipeline.campaign.sites import ResourceSettings
from rankscope._pipeline.campaign.values import (
    VARIABLE_NAME,
    Amount,
    Choices,
    Count,
    Duration,
    Line,
    Lines,
    SettingsModel,
    Texts,
    split_words,
)

Launcher = Literal["tasks", "mpi", "node", "once"]

_MOST_RUNS = 10_000
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|\d?>>?(&\d)?|<")
_WORD_PROCESSED = re.compile("(?:^|[ =])[\u2018\u201c]|(?:^| )[\u2013\u2014]\\w|\u00a0")


def _command(typed: Any) -> Any:
    if not isinstance(typed, str):
        return typed
    if found := _WORD_PROCESSED.search(typed):
        raise ValueError(
            f"`{found[0].strip(' ')}` holds a word processor's quote, dash or space. Retype it, "
            "or write the command as a list if you mean it."
        )
    words = split_words(typed)
    lexer = shlex.shlex(typed, posix=False)
    lexer.whitespace_split, lexer.commenters = True, ""
    if any(map(_SHELL_OPERATOR.fullmatch, words)) and any(map(_SHELL_OPERATOR.fullmatch, lexer)):
        raise ValueError(
            "no shell reads the command, so `&&`, `|`, `;` and `>` would reach the program as "
            "arguments. Move the set-up to `prologue`, or use `bash -c '...'`."
        )
    return words


class Matrix(SettingsModel):
    """The sizes to run, and under any other key the values of one of the user's parameters."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Texts] = Field(init=False)

    ranks: Choices[Count] | None = None
    """Total numbers of ranks."""
    nodes: Choices[Count] | None = None
    """Numbers of nodes, each with `ranks_per_node` ranks."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return self.__pydantic_extra__

    @model_validator(mode="after")
    def _has_one_kind_of_size(self) -> Self:
        if self.ranks and self.nodes:
            raise ValueError("give `ranks` or `nodes`, not both. `ranks_per_node` links them.")
        for name in self.parameters:
            if not (self.ranks or self.nodes) and (size := nearest(name, ["ranks", "nodes"])):
                raise SettingError(("matrix", name), f"unknown size. Did you mean `{size}`?")
            if not VARIABLE_NAME.fullmatch(name.replace("-", "_")):
                raise SettingError(("matrix", name), "name it with letters, digits, `_` and `-`.")
        if not (self.ranks or self.nodes):
            raise ValueError("needs the sizes to run, such as `ranks: [1, 2, 4]`.")
        return self


class SettingError(Exception):
    """A mistake that shows only when settings are taken together, and the key to blame."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


class Window(SettingsModel):
    warmup: NonNegativeInt | None = None
    """Steps to let pass. By default, until step time is steady."""
    timed: Count | None = None
    """Steps timed with no profiler. By default, until the estimate is tight."""
    profiled: Count = 5
    """Steps traced."""
    stop: bool = True
    """End the job after the window."""
    overtime_s: NonNegativeInt = 120
    """Before that, the longest wait for an evaluation or a checkpoint to come a second time."""
    step_source: Literal["auto", "optimizer", "module", "marker", "whole"] = "auto"
    """What marks the end of a step."""
    record_shapes: bool = True
    """Record the shapes of operators' inputs."""
    modules: bool = True
    """Record the calls of modules by name."""
    with_stack: bool = False
    """Record Python stacks, which slows the traced steps."""
    profile_memory: bool = False
    """Record allocations."""
    horovod_timeline: bool = False
    """Also record Horovod's own timeline, which keeps a core of rank 0 busy."""


class Budget(SettingsModel):
    node_hours: Amount | None = None
    """The most that the runs may use, retries and resumes included."""
    gpu_hours: Amount | None = None
    """The most GPU-hours that the runs may use."""


class CampaignSpec(ResourceSettings):
    name: Line | None = None
    """Names the default output folder."""
    command: Annotated[list[str], BeforeValidator(_command), Field(min_length=1)]
    """What every rank runs, with {placeholders}. No shell interprets it."""
    workdir: Line | None = None
    """Where the command runs. By default the campaign file's folder."""
    matrix: Matrix
    """Every combination is run."""
    ranks_per_node: Count | None = None
    """By default one for each GPU."""
    profilers: Annotated[Choices[ProfilerName], AfterValidator(together)] = ["torch"]
    """Each gets a run of its own, except that torch and perf share one."""
    profiled_ranks: Ranks | None = None
    """The ranks to profile. By default all, up to `max_traced_ranks`. The rest are timed."""
    profiler_options: ProfilerOptions = {}
    """Further options of perf, nsys, rocprofv3, vtune, gprof or callgrind."""
    native: bool | None = None
    """The program has no Python in it. By default this follows from the command."""
    repeats: Count = 1
    """Runs of each combination."""
    window: Window = Window()
    """Which steps are measured."""
    batch_size: Count | None = None
    """Samples in a step: of one rank under weak scaling, of all ranks under strong scaling."""
    scaling: Mode | None = None
    """By default it follows from the measured samples, or is weak if `batch_size` is given."""
    launcher: Launcher | None = None
    """How the command is started. By default it follows from the command."""
    site: Line | None = None
    """A site's name or file."""
    budget: Budget = Budget()
    """Nothing is submitted that could go past it."""
    pilot: bool = True
    """Hold back each configuration's larger runs until its smallest has worked."""
    parallel: bool | None = None
    """Let jobs run at the same time. By default only if each has its own {run_dir}."""
    retries: NonNegativeInt = 2
    """Further attempts after a node failure or pre-emption."""
    hang_after: Duration | None = None
    """A run with neither a step nor output for this long is ended."""
    max_traced_ranks: Count = 64
    """Larger runs time every rank and trace this many."""
    probe: bool = False
    """After the window, time collectives of several sizes on the same nodes."""
    latency_limit_ms: Amount | None = None
    """For inference: the longest that a batch may take."""
    trackers: bool = False
    """Leave experiment trackers on."""
    writable: Lines = []
    """Files and folders that the runs may change for real. Other writes go to the run's folder."""

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> Self:
        matrix = self.matrix
        counts = [len(matrix.ranks or matrix.nodes or []), len(self.profilers), self.repeats]
        if math.prod([*counts, *map(len, matrix.parameters.values())]) > _MOST_RUNS:
            problem = f"makes more than {_MOST_RUNS:,} runs. List fewer values, or lower `repeats`."
            raise SettingError(("matrix",), problem)
        return self

    @property
    def patience(self) -> timedelta | None:
        """How long a run may be silent. By default a training that runs to its end has no limit."""
        return self.hang_after or (timedelta(minutes=10) if self.window.stop else None)
