"""Where a grant stands, in sentences and in a few words."""

from collections.abc import Iterator

from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.centre.standing import Standing
from rankscope._analysis.report.centre import phrases
from rankscope._analysis.report.centre.phrases import day, hours
from rankscope._base.wording import percent, rounded


def sentences(found: Standing, survey: UsageSurvey) -> Iterator[str]:
    grant = found.grant
    amount = hours(grant.amount, grant.unit)
    if found.status == "not_started":
        yield f"The grant of {amount} {outlook(found)}."
        return
    if found.used is None or found.share is None:
        state = f"of {amount} {outlook(found)}" if found.status == "expired" else f"is {amount}"
        yield f"The grant {state}. The accounting cannot tell how much of it was used."
        return
    used = "at least " * bool(found.gaps) + f"{rounded(found.used)} ({percent(found.share)})"
    if grant.counted_at:
        counts = f"{rounded(found.used)} ({percent(found.share)})"
        when = day(grant.counted_at)
        yield f"Slurm limits the account to {amount}, and counted {counts} as used on {when}."
    elif grant.is_limit:
        yield f"Slurm limits the account to {amount}, of which this period alone used {used}."
    else:
        when = f"since {day(grant.start)}" if grant.start else "in this period"
        yield f"Of the grant of {amount}, {used} were used {when}."
    if found.status == "active" and found.rate:
        how = (
            "At the rate of the days that are known"
            if found.gaps
            else "At this period's rate"
            if grant.is_limit
            else "At that rate"
        )
        yield f"{how} it {outlook(found)}."
    elif text := outlook(found):
        yield f"It {text}."
    yield from notes(found, survey)


def outlook(found: Standing) -> str:
    """Return what the grant has done or will do, or nothing if that is not known."""
    grant, moment = found.grant, found.runs_out
    last = day(grant.end - grant.includes_end_day) if grant.end else ""
    # Any use that the accounting does not show brings the day forward.
    is_latest = grant.is_limit and not grant.counted
    if found.status == "not_started":
        return f"starts on {day(grant.start or 0)}"
    if (found.share or 0) >= 1:
        when = f" {'by' if found.gaps or grant.is_limit else 'on'} {day(moment)}" if moment else ""
        return f"ran out{when}" + f", and expired on {last}" * (found.status == "expired")
    if found.status == "expired":
        return f"expired on {last}"
    if moment and moment <= found.as_of:
        return f"has probably run out, around {day(moment)}"
    if moment:
        return (
            f"runs out {'by' if is_latest else 'on'} {day(moment)}"
            + f", before its end on {last}" * bool(last)
        )
    if grant.start and grant.end and found.rate:
        whole = found.rate * (grant.end - grant.start) / grant.amount
        return f"lasts until its end on {last}, with {percent(whole)} used"
    return f"ends on {last}" if last else "lasts for over 20 years" * bool(found.rate)


def share(found: Standing) -> str:
    is_least = found.gaps or found.grant.is_limit
    return "at least " * bool(is_least and not found.grant.counted) + percent(found.share or 0)


def notes(found: Standing, survey: UsageSurvey) -> Iterator[str]:
    """Say which of the grant's days the accounting misses."""
    if found.status == "not_started" or found.used is None or found.grant.counted:
        return
    since, until = survey.grant_edges(found.grant)
    if found.gaps:
        yield phrases.uncovered(found.gaps)
    if since and not any(gap.since == found.grant.start for gap in found.gaps):
        yield f"No job of the dump ended before {day(since)}, so earlier use may be missing."
    if until:
        yield f"The dump ends on {day(until)}, so any later use is missing."
