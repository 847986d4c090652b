"""What is switched on for the profiled steps, such as the recorder of a rank's profile."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from .settings import Settings

WORK_VARIABLE = "RANKSCOPE_WORK"
"""Set by `wrap.sh` in a rank that runs under a tool: the folder into which the tool writes."""


def not_started(error: OSError) -> str:
    """Word the OSError of a profiler that cannot start, which must not cost the early stop."""
    return f"The profiler could not be started: {str(error).rstrip('.')}."


class Recorder:
    job_runs_on = False
    """The job goes on after the recording, so nothing should be left to slow it."""

    def prepare(self, device: Any) -> None:
        """Do slow set-up a step ahead, so that the ranks are level again when the window opens."""

    def begin_step(self, step: int) -> None:
        pass

    def end_step(self) -> None:
        pass

    def finish(self, keep: bool) -> None:
        """Stop, possibly inside a step, and save if `keep`."""
        raise NotImplementedError


class ProfileRecorder(Recorder):
    def __init__(self, settings: Settings, target: Path) -> None:
        self.target = target
        self.active = self.saved = False
        self.reason: str | None = None
        """Why it holds less than it should."""
        self.gloo_threads: list[int] = []
        self.uses_torch_profiler = False
        self.calling = False
        """Tells our own calls of torch's profiler from the script's."""
        self._settings = settings

    def at_start(self) -> None:
        """Pause, as Python starts, a tool that cannot be started paused."""

    @staticmethod
    def at_early_stop() -> None:
        """Save what must be saved before the process ends without its exit handlers."""

    @staticmethod
    def leave(status: int) -> NoReturn:
        """End the process at the early stop."""
        os._exit(status)

    def prepare(self, device: Any) -> None:
        self.active = True

    def prepare_whole(self) -> None:
        """Prepare for a script without steps, whose device is not known."""
        self.prepare(None)

    def pause(self) -> None:
        """Stop measuring, since the script is over and the rest is capture's own work."""

    def forked(self) -> None:
        """Let go in a child, such as a loader's worker, that inherited this while it was on."""

    def discard(self) -> None:
        self.target.unlink(missing_ok=True)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self.calling = True
        try:
            yield
        finally:
            self.calling = False


class ToolProfile(ProfileRecorder):
    """Steers the tool that the rank runs under. `wrap.sh` turns its output into `target`."""

    @property
    def work(self) -> Path:
        return Path(os.environ[WORK_VARIABLE])

    def stop(self, keep: bool) -> None:
        raise NotImplementedError

    def finish(self, keep: bool) -> None:
        if self.active:
            self.active = False
            self.stop(keep)
            if keep:
                (self.work / "wanted").touch()
                self.saved = True

    def discard(self) -> None:
        super().discard()
        (self.work / "wanted").unlink(missing_ok=True)
