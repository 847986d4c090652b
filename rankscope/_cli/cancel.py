from rankscope._cli import options
from rankscope._cli.terminal import warn


def cancel(folder: options.Folder) -> None:
    """Stop a campaign's jobs.

    What was captured stays, and `resume` takes it up again.

    \b
    rankscope cancel study
    """
    from rankscope._pipeline.campaign import driver, plan
    from rankscope._pipeline.trials import verification

    saved = plan.load(folder)
    had_trials = False
    for trials in verification.all_of(folder.parents[1] if saved.verifies else folder)[-1:]:
        if trials.row().is_active and folder in (trials.campaign, trials.folder):
            trials.cancel()
            had_trials = True
            print(f"The trials in {trials.folder} are cancelled.")
    runs = driver.cancel(folder, saved)
    for run in runs:
        if run.is_active:
            warn(f"{run.name} has been told to stop, and has not yet done so.")
    cancelled = sum(run.state == "cancelled" for run in runs)
    if cancelled or not had_trials:
        print(f"{cancelled} of {len(runs)} runs are cancelled.")
