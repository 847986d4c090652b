"""A rank's way out of a run that stops after its window, in step with the other ranks."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import probes, processes, stop, wind_down
from .agreement import Agreement
from .board import Board
from .recorders import WORK_VARIABLE, ProfileRecorder
from .report import Report
from .settings import Settings

_LOST_PROBE = "The probe of the links failed or ran out of time."


class EarlyStop:
    def __init__(self, settings: Settings, rank: int, report: Report, of_probes: Board) -> None:
        self._settings, self._rank, self._report = settings, rank, report
        self._of_probes = of_probes

    def hold(self, is_busy: bool) -> None:
        """Keep the supervisor from ending the run, or let it. Under a tool, `wrap.sh` does that."""
        if self._settings.stop and WORK_VARIABLE not in os.environ:
            busy = Path(self._settings.out_dir, f".rank{self._rank}.busy")
            busy.touch() if is_busy else busy.unlink(missing_ok=True)

    def take(self, agreement: Agreement, profile: ProfileRecorder | None, device: Any) -> None:
        """End this process together with the other ranks. Return only if one has to train on."""
        report, out_dir = self._report, Path(self._settings.out_dir)
        report.outcome = "stopped"
        report.write()
        name = processes.rename(wind_down.RANK_NAME)
        if (absent := agreement.absent_at_stop()) is None:
            report.outcome = "running"
            processes.rename(name)
            return
        report.is_busy = True
        wind_down.this_rank()
        report.is_busy = False
        # A save may use the process group and the cores, which the probes need to themselves.
        agreement.meet("saved", wind_down.LONGEST_S, absent)
        wind_down.remove_leftovers()
        with suppress(Exception):
            report.note(_left_behind(absent)) if absent else self._probe(device)
            report.write()
        with suppress(Exception):
            if profile:
                profile.at_early_stop()
        way_out = stop.Exit(out_dir)
        # The first rank to leave may take the others with it.
        agreement.meet("frozen", wind_down.LONGEST_S, absent)
        with suppress(OSError):
            self.hold(False)
        if absent:
            stop.report(out_dir, self._rank, "hang", _left_behind(absent))
        way_out.take(together=not absent, leave=(profile or ProfileRecorder).leave)

    def _probe(self, device: Any) -> None:
        report = self._report
        if self._settings.probe:  # First, since the job may be killed inside the probe.
            report.note(_LOST_PROBE)
            report.write()
        report.is_busy = True
        found = probes.run(self._settings, device, self._of_probes)
        report.is_busy = False
        report.context |= {name: result for name, result in found.items() if result}
        if self._settings.probe and None not in map(found.get, found.keys() - {"cpu_peaks"}):
            report.reasons.remove(_LOST_PROBE)


def _left_behind(absent: list[int]) -> str:
    more = f" and {len(absent) - 1} more" if absent[1:] else ""
    return f"Rank {absent[0]}{more} did not reach the end of the window with the others."
