from rankscope._cli import options, terminal


def cancel(folder: options.Folder) -> None:
    """Stop a campaign's jobs.

    What was captured stays, and `resume` takes it up again.

    \b
    rankscope cancel study
    """
    from rankscope._app.control import cancel_campaign

    cancel_campaign(folder, terminal)
