"""Lists the runs of a campaign as a store may hold them: split by origin, and without secrets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankscope._pipeline.campaign import diagnosis, excerpts, harmless, labels, origin, recorded
from rankscope._pipeline.campaign.attempt import Attempt
from rankscope._pipeline.campaign.folder import RunRecord, is_campaign, ranks_folder
from rankscope._pipeline.capture import provenance
from rankscope._pipeline.merge.variants import TypedRun, split_configs
from rankscope._pipeline.store.schema import RunInfo
from rankscope.errors import RankscopeError

_OF_A_TRIAL = re.compile(r"(?:^|/)(\d{3})-")


def runs_of(folder: Path) -> list[tuple[str, RunInfo]]:
    """Return a campaign's runs, each with the name of its folder."""
    records = recorded.runs_of(folder)
    if not records and any(folder.glob(f"runs/*/{recorded.SUBMITTED}")):
        raise RankscopeError(f"{folder}: {recorded.NO_JOB_YET}")
    infos = publishable([_typed_run(folder, record) for record in records])
    pairs = [
        (record.name, replace(info, log=_log(folder, record, info)))
        for record, info in zip(records, infos, strict=True)
    ]
    return sorted(pairs, key=lambda pair: (pair[1].config, pair[1].ranks))


def _log(folder: Path, record: RunRecord, info: RunInfo) -> str | None:
    """Name the log of the first rank to fail or to hang, or else the folder of the attempt."""
    # A folder whose name reports do not show may hold a secret.
    if record.state == "completed" or not record.attempt or record.name not in info.name:
        return None
    attempt, first = Attempt.of(folder, record), re.match(r"Rank (\d+) ", record.reason or "")
    stuck = [party.ranks[0] for party in info.stall.culprits] if info.stall else []
    paths = [attempt.logs / f"rank{rank}.log" for rank in ([first[1]] if first else stuck)]
    found = (path for path in (*paths, attempt.folder) if path.exists())
    return next((str(path.relative_to(folder)) for path in found), None)


def typed_values(folder: Path) -> dict[str, dict[str, str]]:
    """Return the real values of each configuration's parameters, which only the owner has."""
    runs = [
        _typed_run(folder, run) for run in (recorded.runs_of(folder) if is_campaign(folder) else [])
    ]
    return {info.config: run.typed for info, run in zip(publishable(runs), runs, strict=True)}


def publishable(runs: Sequence[TypedRun]) -> list[RunInfo]:
    """Return the runs of one campaign with names, commands and output fit to pass on."""
    typed = [run.info for run in runs]
    configs = list(dict.fromkeys(info.config for info in typed))
    for run, names in zip(runs, labels.in_reports(typed), strict=True):
        info = run.info
        # A folder of `verify` names its runs and configurations after trials.
        if ": " in info.config and info.where and (number := _OF_A_TRIAL.search(info.name)):
            names = names._replace(name=number[1], config=f"trial {configs.index(info.config)}")
        run.info, run.typed = replace(info, **names._asdict()), info.parameters
    renamed = {
        a.name: b.info.name for a, b in zip(typed, runs, strict=True) if a.name != b.info.name
    }
    return [_without_free_text(info, renamed) for info in split_configs(runs)]


def _without_free_text(info: RunInfo, renamed: dict[str, str]) -> RunInfo:
    reason = info.reason
    if reason and info.cause == "pilot":
        for old, new in renamed.items():
            reason = reason.replace(f" {old.rpartition('/')[2]} ", f" {new} ")
    return replace(
        info,
        command=harmless.command(info.command),
        reason=excerpts.of_reason(reason),
        last_lines=excerpts.of_output(info.last_lines),
    )


def _typed_run(folder: Path, record: RunRecord) -> TypedRun:
    ranks = ranks_folder(folder, record.name)
    submitter = [ranks_folder(folder, record.launcher)] if record.launcher else []
    found = origin.read(ranks, *submitter)
    run = TypedRun(msgspec.convert(record, RunInfo, from_attributes=True), found)
    # A crash that followed from a hang has that as its cause by now.
    if record.state != "completed" and record.cause != "crash":
        stall = diagnosis.stall_in(ranks, record.ranks, record.cause)
        run.info = replace(run.info, stall=stall)
    with suppress(OSError):
        run.began_ns = (ranks / "rank0.record.json").stat().st_mtime_ns
        run.began_ns -= int((record.wall_s or 0) * 1e9)
    with suppress(OSError):
        logs = set(ranks.glob(f"{provenance.PREFIX}*")) - {ranks / origin.OF_THE_SHELL}
        run.began_ns = min([log.stat().st_mtime_ns for log in logs], default=run.began_ns)
    if record.where is None and found.overrides is None:
        first = None if found.call else diagnosis.read_record(ranks / "rank0.record.json")
        words = found.words.get(first.pid, []) if first else []
        # The ranks of mp.spawn are told only how to reach their parent.
        run.details = found.call or (words if "--multiprocessing-fork" not in words else None)
    return run
