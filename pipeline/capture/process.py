"""Capture in one Python process, which may turn out to be a rank, a launcher or a helper."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import (
    cupti,
    identity,
    journal,
    lookout,
    provenance,
    script,
    stop,
    submitted,
    wind_down,
    worlds,
    wrapped,
)
from .board import poll_interval_s
from .clock import on_gpu, wait_no_more
from .guard import Guard
from .identity import RankPlace
from .libraries import Libraries
from .profilers import PROFILERS
from .rank import CapturedRank
from .record import RecordFile
from .recorders import ProfileRecorder
from .recording import is_traced, profile_for
from .rivals import RivalWatch
from .settings import VARIABLE, Settings
from .stall_watch import Progress, StallWatch
from .steps import StepEnd, StepFinder
from .whole import Whole

_NO_STEPS = (
    "No steps were seen, so the script was timed as a whole. "
    "For a trace, add the step marker or set step_source to whole."
)


def start() -> None:
    if hasattr(sys, "rankscope_step") or submitted.is_the_users_own():
        return
    submitted.adopt()
    settings = Settings.decode(os.environ[VARIABLE])
    if settings.stop:
        wind_down.install()
    if not identity.descends_from_rank():
        wrapped.restart_under_tool()
        provenance.watch(settings.out_dir)
        lookout.admit_children()
        CapturedProcess(settings).install()


def _current_gpu() -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    return torch.device("cuda", torch.cuda.current_device())


class CapturedProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._profiler = PROFILERS[settings.profiler]
        self._guard = Guard(self._give_up)
        self._libraries = Libraries(settings, self._guard, self)
        self._spans, self._trials = self._libraries.spans, self._libraries.trials
        self._reset()

    def _reset(self) -> None:
        self._finder = StepFinder(self._settings.step_source, self._step_ended)
        self._pid = os.getpid()
        self._member = worlds.Membership()
        self._rank: CapturedRank | None = None
        self._whole = Whole(self._settings)
        self._ended = self._tending = False
        self._watch: StallWatch | None = None
        self._thread = _thread.get_ident()
        self._rivals = RivalWatch(self._profiler.uses_torch)

    def install(self) -> None:
        if not worlds.is_launcher():
            identity.announce_process()
        vars(sys)["rankscope_step"] = self._marker
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._forked)
        self._libraries.watch()
        self._guard(self._started)

    def _started(self) -> None:
        """Start the profiler with Python. Only torch.profiler has to wait for torch."""
        # The import of torch may hang too. Any other Python gets no thread before it shows a need.
        is_expected = self._member.place.size > 1 or self._settings.stop
        if is_expected and not self._member.is_plain_child:
            self._start_watching()
        if not self._profiler.uses_torch and is_traced(self._settings, self._member.place.rank):
            profile_for(self._settings, self._member.place.rank).at_start()
            if not self._member.is_plain_child:
                self._begin_whole()

    def _give_up(self, reason: str) -> None:
        """End capture after a fault, and end a run that was to stop, since nothing else would."""
        is_worker = worlds.is_multiprocessing_child() and self._member.joined is None
        ends = self._settings.stop and not (is_worker or self._ended)
        # Unbuffered: what a full disk left in sys.stderr would turn the exit status into 120.
        with suppress(OSError):
            fate = "The run ends here." if ends else "The program runs on."
            os.write(2, f"rankscope: {reason} {fate}\n".encode(errors="replace"))
        if self._rank:
            self._rank.report.note(reason)
        if ends:
            stop.await_the_end(Path(self._settings.out_dir), lambda: self._announce(reason))
        if not is_worker:
            with suppress(Exception):
                self._announce(reason)
        with suppress(Exception):
            self._whole.abandon()
        if self._rank:
            self._rank.finish("running")

    def _announce(self, failure: str) -> None:
        stop.report(Path(self._settings.out_dir), self._member.place.rank, "no_capture", failure)
        if self._rank:
            self._rank.report.write()

    def torch_imported(self) -> None:
        if not self._member.is_plain_child:
            self._start_watching()
        if not self._member.is_plain_child and not script.starts_processes():
            self._begin_whole()

    def trial_raised(self) -> None:
        """End a trial that raised, before its `finally: save()` can write over a real file."""
        is_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
        if self._settings.changes.get("ends_on_error") and not is_worker:
            sys.excepthook(*sys.exc_info())
            # No exit handler will run, and the others' wait for this rank would pass for a hang.
            if not worlds.is_multiprocessing_child():
                self._guard(
                    provenance.note_own_exception, self._settings.out_dir, sys.exc_info()[1]
                )
            stop.await_the_end(Path(self._settings.out_dir), self._at_exit)

    def current_finder(self) -> StepFinder:
        if (
            self._whole.profile
            and self._settings.step_source == "auto"
            and self._libraries.has_steps
        ):
            self._whole.abandon()
        return self._finder

    def _marker(self, samples: int | None = None) -> None:
        if hooks := self._libraries.hooks:
            hooks.outside_compiler(self._marked, samples)
        else:
            self._guard(self._marked, samples)

    def _marked(self, samples: Any) -> None:
        if (hooks := self._libraries.hooks) is None or hooks.really_runs():
            self._finder.marked(None if samples is None else int(samples), _current_gpu())

    def joined(self, world: RankPlace, through_mpi: bool = False) -> None:
        if not self._member.join(world, through_mpi):
            return
        journal.reached("joined")
        if self._rank and self._rank.place != self._member.place:
            if self._rank.window:
                self._rank.window.drop_recorders(keep=False)
            self._finder = StepFinder(self._settings.step_source, self._step_ended)
            self._rank = None
        if rank := self._become_rank():
            rank.report.write()
            if world.size > 1:
                identity.announce_rank()
            # Forked ranks leave through os._exit, past atexit.
            if worlds.is_multiprocessing_child():
                finalize = sys.modules["multiprocessing.util"].Finalize
                finalize(None, self._at_exit, exitpriority=100)
            self._begin_whole()

    def _become_rank(self, for_want_of_another: bool = False) -> CapturedRank | None:
        if self._rank is None:
            rank = CapturedRank(self._settings, self._member.place, self._spans, self._trials)
            if (
                rank.report.file.holds_a_rank()
                if for_want_of_another
                else rank.report.file.holds_training()
            ):
                self._whole.abandon()
                self._guard.off = True
                return None
            rank.clear_earlier_attempt(
                keep_trace=any(profile.saved for profile in self._profiles())
            )
            self._rank = rank
            self._spans.watch_collections()
            if not self._ended:
                self._start_tending()
                self._start_watching()
        self._rank.world_size = self._member.world_size
        return self._rank

    def _step_ended(self, step: StepEnd) -> None:
        rank = self._rank
        if rank is None or rank.window is None or rank.window.source != step.source:
            self._whole.abandon()
            # A wrapper script's child that trains is the job. One that only infers is a helper.
            helps = step.source == "module" or worlds.is_multiprocessing_child()
            if (helps and self._member.is_plain_child) or not (rank := self._become_rank()):
                return
            if step.source != "module":
                identity.announce_rank()
            # Only the thread that started a profiler can stop it.
            worlds.watch_thread(self._guard.around(self._thread_ended))
        self._thread = _thread.get_ident()
        self._trials.step_ended(step)
        rank.backward_passes = self._finder.backwards
        rival = self._rivals.end_step()
        rank.end_step(step, self._finder.device, self._may_open(step.source), rival)

    def _thread_ended(self) -> None:
        if self._rank:
            self._rank.cut_window_short("The training thread ended.")

    def _may_open(self, source: str) -> bool:
        if source != "module" or self._settings.step_source == "module":
            return True
        if self._libraries.has_optimizer:
            return False
        return self._is_free_to_try() or not script.expects_optimizer()

    def _is_free_to_try(self) -> bool:
        """Return whether profiling what turns out to be an evaluation costs the training nothing.

        A tool records once, CUPTI slows a GPU for good, and other ranks would have to join in.
        """
        alone = self._member.place.size == 1
        lasts = self._settings.stop or self._profiler.tool or on_gpu(self._finder.device)
        return alone and not lasts

    def _profiles(self) -> list[ProfileRecorder]:
        profiles = [self._whole.profile, *(self._rank.profiles if self._rank else ())]
        return [profile for profile in profiles if profile]

    def profiler_switched(self, on: bool) -> None:
        if any(profile.calling for profile in self._profiles()):
            return
        self._rivals.switch(on)
        cupti.stop_detaching()
        if on and any(profile.uses_torch_profiler for profile in self._profiles()):
            self._whole.abandon()
            if self._rank:
                # Two torch profilers at once both record nothing, so the script's goes first.
                self._rank.cut_window_short("The script's own profiler cut the window short.")

    def _begin_whole(self) -> None:
        """Start timing the whole script, and again on joining a group, to omit the rendezvous."""
        if self._rank and self._rank.window:
            return
        rank = self._member.place.rank
        traced = self._whole.is_expected(self._libraries.has_steps) and is_traced(
            self._settings, rank
        )
        traced = traced and not self._rivals.blocks
        traced = traced and not RecordFile(Path(self._settings.out_dir), rank).holds_training()
        self._whole.begin(profile_for(self._settings, rank) if traced else None)
        if traced:
            self._start_tending()

    def _start_tending(self) -> None:
        # Unknown to `threading`, so a script that joins all its threads does not wait for it.
        if not self._tending:
            self._tending = True
            _thread.start_new_thread(self._tend, ())

    def _tend(self) -> None:
        while not self._guard.off and not self._ended:
            rank = self._rank
            with suppress(Exception):  # The file system may be back next time.
                self._whole.enforce_limits(self._guard.around(self._whole.cut_short))
                if rank:
                    rank.tend()
            time.sleep(poll_interval_s(rank.place.size if rank else 1))

    def _start_watching(self) -> None:
        if self._watch is None or self._watch.is_over:
            # A tool would follow py-spy, and may slow Python so much that it seems to stand still.
            spy = None if self._profiler.tool else lookout.find_spy(self._settings.programs)
            with suppress(RuntimeError):  # The process may have no thread to spare.
                self._watch = StallWatch(
                    Path(self._settings.out_dir), spy, self._progress, self._is_replaced
                )

    def _progress(self) -> Progress | None:
        if self._guard.off or self._ended or (self._rank is None and worlds.is_launcher()):
            return None
        if getattr(sys, "last_value", None):
            return None  # What it left before the exception says more than its way out.
        steps = self._rank.window.count if self._rank and self._rank.window else 0
        return Progress(self._member.place.rank, steps, self._finder.model_calls, self._thread)

    def _is_replaced(self) -> bool:
        """Return whether another process, such as a child, has turned out to be this rank."""
        file = RecordFile(Path(self._settings.out_dir), self._member.place.rank)
        return self._rank is None and file.holds_a_rank()

    def _forked(self) -> None:
        self._guard.off = self._guard.off or identity.descends_from_rank()
        self._spans.close()
        # A loader's worker would go on filling its copy of the profiler's buffers.
        for profile in self._profiles():
            if profile.active and profile.uses_torch_profiler:
                sys.modules["torch"].autograd._enable_record_function(False)
            profile.forked()
        if not self._guard.off:
            self._spans.reopen()
            self._reset()

    def _at_exit(self) -> None:
        if self._ended:
            return
        self._guard(self._whole.pause)
        if self._watch:
            self._watch.stop()
        error = getattr(sys, "last_value", None) or sys.exc_info()[1]
        crashed = bool(error.code) if isinstance(error, SystemExit) else error is not None
        outcome = "crashed" if crashed else "finished"
        if error and crashed and self._member.joined and worlds.is_multiprocessing_child():
            rank = self._member.place.rank
            self._guard(provenance.note_exception_of_child, self._settings.out_dir, rank, error)
        self._guard(self._finder.flush)
        self._guard(self._last_wait)
        self._ended = True
        if self._guard.off and self._rank and os.getpid() == self._pid:
            with suppress(Exception):
                self._rank.finish(outcome)
        self._guard(self._conclude, outcome, type(error).__name__)

    def _last_wait(self) -> None:
        window = self._rank.window if self._rank else None
        if (window and not window.closed) or any(profile.active for profile in self._profiles()):
            device = self._finder.device if on_gpu(self._finder.device) else _current_gpu()
            if device:
                wait_no_more(device)

    def _conclude(self, outcome: str, error: str) -> None:
        helper = self._rank is None and (self._member.is_plain_child or worlds.is_launcher())
        rank = None if helper else self._become_rank(for_want_of_another=True)
        if rank is None or (self._member.joined is None and rank.report.file.holds_a_rank()):
            self._whole.abandon()
            return
        rank.backward_passes = self._finder.backwards
        if outcome == "crashed":
            rank.report.note(f"The script raised {error}.")
        if rank.window is None:
            self._conclude_without_steps(rank, outcome)
        rank.finish(outcome)

    def _conclude_without_steps(self, rank: CapturedRank, outcome: str) -> None:
        asked = self._settings.step_source == "whole"
        trains = self._libraries.has_optimizer
        if not asked and (trains or outcome == "crashed" or self._settings.step_source != "auto"):
            self._whole.abandon()
            rank.report.note("The script ended before its first step.")
            return
        self._whole.end()
        rank.whole = self._whole
        if self._whole.reason:
            rank.report.note(self._whole.reason)
        elif not self._whole.profile and is_traced(self._settings, rank.place.rank):
            rank.report.note(_NO_STEPS)
