"""Ask Slurm's accounting database, a piece at a time."""

import io
import os
import pwd
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from rankscope._pipeline.accounting import fields, values
from rankscope._pipeline.accounting.attempts import Collector
from rankscope._pipeline.accounting.dumps import lines_in
from rankscope._pipeline.accounting.layouts import Delimited
from rankscope._pipeline.accounting.records import Arrays
from rankscope._pipeline.accounting.rows import DumpRows
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.accounting import FULL_COMMAND, FULL_FORMAT, Accounting, Listing
from rankscope.errors import RankscopeError

PIECE_S = 7 * 86400
LONGEST_PERIOD_S = 10 * 366 * 86400
_SHORTEST_PIECE_S = 3600
_IDS_IN_A_QUERY = 500
_PATIENCE_S = 600
# slurmdbd's MaxQueryTimeRange, and its limit on the size of an answer.
_TOO_MUCH = re.compile("too wide|size limit", re.IGNORECASE)


class _RefusedError(RankscopeError):
    pass


def query(
    since: float,
    until: float,
    accounts: Sequence[str],
    cluster: str | None,
    also: Iterable[str],
    discreet: bool = False,
) -> Accounting:
    """Return the accounting of a period, and of the jobs with the ids in `also` at any time."""
    if not shutil.which("sacct"):
        raise RankscopeError(
            "sacct is not on PATH. Give a dump with --sacct FILE, made on the cluster with: "
            + FULL_COMMAND
        )
    if until - since > LONGEST_PERIOD_S:
        raise RankscopeError(
            "the period is longer than the limit of 10 years. Give a later --since."
        )
    if _hides_jobs(accounts):
        raise RankscopeError(
            "Slurm's PrivateData hides other users' jobs from you, so the hours would be too low. "
            "Run this as an operator, or name accounts that you coordinate with --account. For "
            f"your own jobs, give --sacct a dump made with: {FULL_COMMAND}"
        )
    where = [f"--clusters={cluster}"] if cluster else []
    chosen = [*where, f"--accounts={','.join(accounts)}"] if accounts else where
    collector, start, piece_s = Collector(discreet=discreet), int(since), PIECE_S
    while start < until:
        end = min(start + piece_s, int(until) + 1)
        try:
            _collect(collector, *chosen, f"--starttime=uts{start}", f"--endtime=uts{end}")
        except _RefusedError as error:
            if not _TOO_MUCH.search(str(error)) or piece_s <= _SHORTEST_PIECE_S:
                raise
            piece_s //= 2
        else:
            start = end
    # A window hides the steps outside it, and with them CPU time and memory.
    straddling = {id for jobs in collector.jobs for id in _straddling(jobs, since, until)}
    ids = sorted(straddling.union(filter(str.isdecimal, also)))
    # Of every account, or an id that two have had would look unique.
    for at in range(0, len(ids), _IDS_IN_A_QUERY):
        _collect(collector, *where, f"--jobs={','.join(ids[at : at + _IDS_IN_A_QUERY])}")
    counted = _configuration("scontrol", *where).get("AccountingStorageTRES", "").split(",")
    accounting = collector.finish("gres/gpu" in counted)
    return replace(accounting, listings=[Listing(since, until, until, len(accounting.attempts))])


def _straddling(jobs: Arrays, since: float, until: float) -> list[str]:
    is_across = [(jobs["start"] < edge) & (jobs["end"] >= edge) for edge in (since, until)]
    return list(jobs["id"][is_across[0] | is_across[1]])


def _collect(collector: Collector, *options: str) -> None:
    # No job's name can hold a delimiter that was drawn after it was submitted.
    layout = Delimited(list(map(fields.key, FULL_FORMAT)), f"<{secrets.token_hex(4)}>")
    command = ["sacct", "--allusers", "--duplicates", "--noheader", "--parsable2", "--noconvert"]
    command += [f"--delimiter={layout.delimiter}", f"--format={','.join(FULL_FORMAT)}", *options]
    with _output(command) as file:
        try:
            collector.add("sacct", DumpRows(lines_in(file), layout))
        except Unreadable as error:
            raise RankscopeError(f"sacct's answer: {error}") from error


@contextmanager
def _output(command: list[str]) -> Iterator[io.BufferedReader]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("SACCT_")}
    with tempfile.NamedTemporaryFile(prefix="rankscope-") as file:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                env=env | {"SLURM_TIME_FORMAT": "%s"},
                timeout=_PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = getattr(error, "strerror", f"no answer in {_PATIENCE_S // 60} minutes")
            raise _RefusedError(f"{command[0]}: {cause}. Try again later.") from error
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        # sacct can fail with an error and the exit status 0.
        if done.returncode or ("error:" in complaint and not os.fstat(file.fileno()).st_size):
            raise _RefusedError(
                f"{command[0]} failed ({complaint}). Mend that, or give a dump with --sacct FILE."
            )
        with open(file.name, "rb") as answer:  # noqa: PTH123
            yield answer


def _configuration(*command: str) -> dict[str, str]:
    """Return a command's `show config`, or nothing. sacctmgr lists the database's settings last."""
    with suppress(RankscopeError), _output([*command, "show", "config"]) as file:
        return dict(re.findall(r"^(\w+) *= (\S+)", "\n".join(lines_in(file)), re.M))
    return {}


def _hides_jobs(accounts: Sequence[str]) -> bool:
    """Return whether sacct would silently leave out jobs that this user may not see."""
    settings = _configuration("sacctmgr")
    if "jobs" not in settings.get("PrivateData", "").split(","):
        return False
    if settings.get("SlurmUser", "").endswith(f"({os.getuid()})"):
        return False
    command = ["sacctmgr", "--noheader", "--parsable2", "show", "user", "withcoord"]
    me = pwd.getpwuid(os.getuid()).pw_name
    with _output([*command, f"names={me}", "format=AdminLevel,Coordinators"]) as file:
        level, _, coordinated = next(lines_in(file), "").partition("|")
    is_coordinator = bool(accounts) and set(accounts) <= set(coordinated.split(","))
    return not (is_coordinator or level in ("Operator", "Administrator"))


def account_limits(cluster: str | None) -> dict[str, values.Tres]:
    """Return every account's GrpTRESMins in minutes, or nothing if sacctmgr will not tell."""
    with suppress(RankscopeError, ValueError, KeyError):
        cluster = cluster or _configuration("scontrol")["ClusterName"]
        command = ["sacctmgr", "--noheader", "--parsable2", "show", "associations"]
        with _output([*command, f"cluster={cluster}", "format=Account,User,GrpTRESMins"]) as file:
            rows = [line.split("|") for line in lines_in(file)]
        return {account: values.allocated(limits) for account, user, limits in rows if not user}
    return {}


def counted_use(cluster: str | None) -> dict[str, values.Tres]:
    """Return the minutes that Slurm now counts against each account's GrpTRESMins, if it tells."""
    command = ["sshare", "--noheader", "--parsable2", "--format=Account,User,GrpTRESRaw"]
    with suppress(RankscopeError, ValueError):
        with _output([*command, *([f"--clusters={cluster}"] if cluster else [])]) as file:
            rows = [line.strip().split("|") for line in lines_in(file) if "|" in line]
        return {account: values.allocated(used) for account, user, used in rows if not user}
    return {}
