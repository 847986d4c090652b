"""Horovod's own timeline of the window, from rank 0.

It must be enabled before `hvd.init()`, and from then on its writer thread spins on a core,
whether it records or not. That would bias the timed steps, so it is recorded only when asked for.
"""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from .files import copy, staging_folder
from .recorders import Recorder
from .settings import Settings

FILE_NAME = "horovod.timeline.json"


def enable() -> None:
    """Enable the timeline. Every rank must, since it changes the length of their messages."""
    os.environ.setdefault("HOROVOD_TIMELINE", "DYNAMIC")


def is_ours() -> bool:
    """Return whether the timeline is ours to start, and not one that the user named a file for."""
    horovod = sys.modules.get("horovod.torch")
    dynamic = os.environ.get("HOROVOD_TIMELINE") == "DYNAMIC"
    return dynamic and horovod is not None and horovod.is_initialized()


class HorovodTimeline(Recorder):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._horovod = sys.modules["horovod.torch"]
        self._staging = ExitStack()
        self._file: Path | None = None

    def begin_step(self, step: int) -> None:
        if self._file is None:
            folder = self._staging.enter_context(staging_folder(self._settings.staging_dir))
            self._file = folder / FILE_NAME
            self._horovod.start_timeline(str(self._file))

    def finish(self, keep: bool) -> None:
        with self._staging:
            if self._file and self._horovod.is_initialized():
                self._horovod.stop_timeline()
            if self._file and keep:
                copy(self._file, Path(self._settings.out_dir, FILE_NAME))
