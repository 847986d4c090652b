def doctor() -> None:
    """Say what works on this machine, and how to get the rest.

    \b
    rankscope doctor
    """
    from rankscope._pipeline.campaign.checks import CHECKS

    for name, check in CHECKS.items():
        works, detail = check()
        print(f"{'ok' if works else 'missing':8} {name:10} {detail}", flush=True)
