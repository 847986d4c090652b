"""Read the accounting and the grants for the period and the accounts that staff ask about."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.centre.anonymity import anonymous, personal_aliases
from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.jobs import Period
from rankscope._analysis.centre.summary import Study
from rankscope._base.wording import printable
from rankscope._pipeline.accounting import dates, live
from rankscope._pipeline.accounting.dumps import read_dumps
from rankscope._pipeline.accounting.grants import GrantsFile, from_limits, read_grants
from rankscope._pipeline.campaign.documents import nearest
from rankscope._pipeline.store.accounting import FULL_COMMAND, Accounting, Grant
from rankscope.errors import RankscopeError


@dataclass(frozen=True)
class SurveyRequest:
    """The options of a staff command, as typed. Without dumps, Slurm is asked."""

    dumps: Sequence[Path] = ()
    columns: str | None = None
    since: str | None = None
    until: str | None = None
    cluster: str | None = None
    extend: Extension | None = None
    accounts: Sequence[str] = ()
    grants: Path | None = None
    anonymize: bool = False


def take_survey(request: SurveyRequest, studies: Sequence[Study]) -> UsageSurvey:
    """Read the accounting from dumps or from Slurm, and narrow it to what was asked for."""
    period = _period(request)
    file = read_grants(request.grants) if request.grants else GrantsFile({}, {})
    grants, unseen = file.grants, []
    accounts = [name.lower() for typed in request.accounts for name in _words(typed)]
    if request.accounts and not accounts:
        raise RankscopeError("--account is empty. Name an account, or leave it out for all.")
    if request.dumps:
        columns = _words(request.columns or "")
        accounting = read_dumps(request.dumps, columns, discreet=request.anonymize)
        if file.grants and "account" in accounting.columns:
            unseen = file.check(set(accounting.attempts["account"]), False, request.anonymize)
        accounting = _of_cluster(accounting, request.cluster)
        if accounts:
            _check_accounts(accounts, {*accounting.attempts["account"], *grants}, accounting)
    else:
        limits = live.account_limits(request.cluster)
        if limits:
            _check_accounts(accounts, set(limits))
            file.check(limits, True, request.anonymize)
        if from_limits(limits, {}):
            grants = from_limits(limits, live.counted_use(request.cluster)) | grants
        accounting = _queried(request, period, accounts, grants, studies)
    attempts = accounting.attempts
    if request.anonymize:
        labels = [*attempts["account"].unique(), *grants, *accounts]
        aliases = personal_aliases(labels, attempts["user"].unique(), "account")
        attempts = anonymous(attempts, aliases)
        accounts = [aliases.get(name, name) for name in accounts]
        grants = {aliases.get(name, name): grant for name, grant in grants.items()}
    everyones = attempts
    if accounts:
        attempts = attempts[attempts["account"].str.lower().isin(accounts)]
    warnings = [*accounting.warnings, *([] if accounts else unseen)]
    if period != Period() and attempts["started"].any() and not attempts["start"].count():
        period = Period()
        warnings.append("--since and --until need Start or End, so every job of the dump counts")
    accounting = replace(accounting, attempts=attempts, warnings=warnings)
    granted = [
        name for name, one in grants.items() if _is_current(one, period) and not one.is_limit
    ]
    found = UsageSurvey(
        accounting, everyones, period, studies, grants=grants, named=accounts or granted
    )
    return replace(found, extension=request.extend, is_anonymous=request.anonymize)


def _words(typed: str) -> list[str]:
    return re.findall(r"[^\s,]+", typed)


def _period(request: SurveyRequest) -> Period:
    now, ends = datetime.now(), []
    typed = {
        "--since": request.since or (None if request.dumps else "this-month"),
        "--until": request.until or (None if request.dumps else "now"),
    }
    for (flag, text), default in zip(typed.items(), (-math.inf, math.inf), strict=True):
        try:
            ends.append(dates.moment(text, now) if text else default)
        except ValueError as error:
            raise RankscopeError(printable(f"{flag}: {error}")) from error
    since, until = ends
    if since >= until:
        raise RankscopeError(
            f"the period from {typed['--since']} until {typed['--until']} is empty. --until names "
            "the first instant that is left out: for one day, give the next."
        )
    if not request.dumps and since >= now.timestamp():
        raise RankscopeError("--since lies in the future. Give an earlier date.")
    return Period(since, until if request.dumps else min(until, math.ceil(now.timestamp()) + 1))


def _is_current(grant: Grant, period: Period) -> bool:
    return (grant.start or -math.inf) < period.until and period.since < (grant.end or math.inf)


def _queried(
    request: SurveyRequest,
    period: Period,
    accounts: list[str],
    grants: dict[str, Grant],
    studies: Sequence[Study],
) -> Accounting:
    """Ask Slurm about the period, and back to the start of the grants, for their use so far."""
    if request.columns:
        raise RankscopeError("--columns describes a dump: give that with --sacct.")
    wanted = (grants[name] for name in accounts or grants if name in grants)
    since = min([period.since, *(g.start for g in wanted if g.start and _is_current(g, period))])
    ids = [run.job_id for study in studies for size in study.sizes for run in size.runs]
    return live.query(
        since, period.until, accounts, request.cluster, filter(None, ids), request.anonymize
    )


def _of_cluster(accounting: Accounting, cluster: str | None) -> Accounting:
    attempts = accounting.attempts
    if cluster is None:
        return accounting
    own = attempts[attempts["cluster"].str.lower().isin(["", cluster.lower()])]
    if len(attempts) and not len(own):
        raise _unknown("--cluster", cluster, set(attempts["cluster"]))
    return replace(accounting, attempts=own.assign(cluster=cluster).astype({"cluster": object}))


def _check_accounts(wanted: list[str], known: set[str], dump: Accounting | None = None) -> None:
    if dump and "account" not in dump.columns:
        raise RankscopeError(f"--account: the dump has no Account. Make it with: {FULL_COMMAND}")
    for name in wanted:
        if name not in map(str.lower, known):
            raise _unknown("--account", name, known)


def _unknown(flag: str, name: str, known: set[str]) -> RankscopeError:
    near = nearest(name, known)
    remedy = f"Did you mean `{near}`?" if near else f"Leave out {flag} to see which it has."
    return RankscopeError(printable(f"{flag}: the accounting knows no `{name}`. {remedy}"))
