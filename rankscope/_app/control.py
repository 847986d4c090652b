"""Reports the state of a campaign's runs and trials, and cancels them."""

import os
from pathlib import Path

from rankscope._app.console import Console
from rankscope._pipeline.campaign import driver, plan, recorded, tracker
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder
from rankscope._pipeline.campaign.pulse import pulse_of
from rankscope._pipeline.capture import snapshots
from rankscope._pipeline.trials import verification
from rankscope.errors import RankscopeError


def current_runs(folder: Path) -> list[RunRecord]:
    """Return the runs as they are now, and after them a row for any unfinished trials."""
    if plan.is_recording(folder):
        return recorded.runs_of(folder)
    saved = plan.load(folder)
    trials = verification.unfinished(folder)
    if os.access(folder, os.W_OK):
        return driver.refresh(folder, saved) + trials
    return tracker.survey(folder, saved).runs + trials


def ask_for_snapshots(folder: Path, console: Console) -> None:
    runs = recorded.runs_of(folder) if plan.is_recording(folder) else []
    traced = [run for run in runs if "torch" in run.profiler.split("+")]
    running = [run for run in traced if pulse_of(folder, run).is_running]
    if not running:
        raise RankscopeError(
            f"{folder}: no job is taking steps there under `record`, with the profiler torch."
        )
    for run in running:
        ranks = ranks_folder(folder, run.name)
        if len(list(ranks.parent.glob(f"{snapshots.FOLDER}/*"))) >= snapshots.MOST:
            console.warn(f"{run.name} has taken all of its {snapshots.MOST} snapshots.")
        else:
            (ranks / snapshots.REQUEST).touch()
            console.answer(f"{run.name} will take a snapshot, which lasts about a dozen steps.")


def cancel_campaign(folder: Path, console: Console) -> None:
    """Stop the campaign's trials and runs."""
    saved = plan.load(folder)
    had_trials = False
    for trials in verification.all_of(folder.parents[1] if saved.verifies else folder)[-1:]:
        if trials.row().is_active and folder in (trials.campaign, trials.folder):
            trials.cancel()
            had_trials = True
            console.answer(f"The trials in {trials.folder} are cancelled.")
    runs = driver.cancel(folder, saved)
    for run in runs:
        if run.is_active:
            console.warn(f"{run.name} has been told to stop, and has not yet done so.")
    cancelled = sum(run.state == "cancelled" for run in runs)
    if cancelled or not had_trials:
        console.answer(f"{cancelled} of {len(runs)} runs are cancelled.")
