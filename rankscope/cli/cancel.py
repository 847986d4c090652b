from rankscope.cli import options
from rankscope.cli.terminal import warn


def cancel(folder: options.Folder) -> None:
    """Stop a campaign's jobs. What was captured stays, and `resume` takes it up again."""
    from rankscope.pipeline.campaign import driver, plan

    folder = folder.resolve()
    runs = driver.cancel(folder, plan.load(folder))
    for run in runs:
        if run.is_active:
            warn(f"{run.name} has been told to stop, and has not yet done so.")
    print(f"{sum(run.state == 'cancelled' for run in runs)} of {len(runs)} runs are cancelled.")
