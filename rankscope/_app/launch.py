"""What `run`, `resume` and `verify` share: where their runs go, and how they are interrupted."""

import shlex
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rankscope._app.console import Console
from rankscope._pipeline.campaign import overrides, planner
from rankscope._pipeline.campaign.attempt import Where
from rankscope._pipeline.campaign.documents import Document, Key
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.slurm import controller, environment
from rankscope.errors import RankscopeError

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

Flags = Mapping[Key, object]
"""What was typed for some settings, by their keys in a campaign file. None leaves one as it is."""


def corrected(plan: Plan, flags: Flags) -> Plan:
    """Return a saved plan with the flags of `resume` or `verify` laid over it."""
    return planner.corrected(plan, overrides.with_flags(Document("", {}), flags))


def place(plan: Plan, detach: bool, nodes: int | None = None) -> Where:
    """Choose where the runs go. `nodes` is the most that one needs; by default, the plan says."""
    if plan.is_local:
        return "local"
    allocation, needed = environment.allocation(), nodes or plan.sizes[-1][1]
    if detach or allocation is None:
        return "batch"
    if needed > allocation.nodes:
        raise RankscopeError(
            f"The largest run needs {needed} nodes, and this allocation has {allocation.nodes}. "
            "Drop that size, or give --detach to submit the runs as jobs of their own."
        )
    return "allocation"


def check_slurm(plan: Plan) -> None:
    """Refuse to go on if Slurm does not answer."""
    try:
        controller.jobs(plan.job_name)
    except controller.UnreachableError as error:
        remedy = "Try again on a login node, or give --site local to run on this machine."
        raise RankscopeError(f"{error} {remedy}") from error


def announce_report(folder: Path, console: Console) -> None:
    """Say how to follow work that goes on in the background, and where its report will be."""
    console.say(f"Follow it with: rankscope status {shlex.quote(str(folder))}\nThe report will be:")
    console.answer(str(folder / "report" / "index.html"))


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM too, so that both leave the runs in order."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
