"""Make the studies of a summary from a campaign. Only numbers and fixed words are taken over."""

import hashlib
import math
import re
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from rankscope._analysis.advice.findings import examinations
from rankscope._analysis.advice.rulebook import CAUSES, built_in
from rankscope._analysis.centre import summary, workload
from rankscope._analysis.centre.summary import Ratio, SharedFinding, SharedSize, SharedTrial, Study
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import compute
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.scaling import scaling
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import TableName

_SAME_WITHIN = 0.05
_FINGERPRINT: dict[TableName, str] = {
    "timings": "duration_ns",
    "steps": "start_ns",
    "ranks": "events",
}


@dataclass(frozen=True)
class _Config:
    """A study, with what is needed to pair it and must not be shared."""

    study: Study
    parameters: dict[str, str]
    cluster: str | None
    scaling: list[dict[Any, Any]]
    """Each size's row of the `scaling` table, which is empty if there is none."""


def studies_of(campaign: Campaign, engine: Engine) -> list[Study]:
    """Return a study for each configuration. Horovod is compared with DDP among these."""
    measured = campaign.only(run for run in campaign.runs if run.is_measured)
    configs = [_config(measured.only(runs), engine) for runs in measured.configs.values()]
    return [_against_ddp(config, configs) for config in configs]


def _shape(run: Run) -> tuple[int, int]:
    return run.size, run.nodes or 0


def _config(config: Campaign, engine: Engine) -> _Config:
    runs, own = config.runs, scaling(config).fillna({"nodes": 0}).to_dict("records")
    measured = {(row["ranks"], row["nodes"]): row for row in own}
    shapes = sorted(set(map(_shape, runs)))
    rows = [measured.get(shape, {}) for shape in shapes]
    telling = config.main_run
    kind, framework = workload.kind_and_framework(telling)
    study = Study(
        workload=kind,
        framework=framework,
        hardware=workload.hardware(telling),
        mode=_word(own[0]["mode"]) if own else None,
        reduced_bytes=workload.reduced_bytes(telling),
        sizes=[_size(config, engine, *pair) for pair in zip(shapes, rows, strict=True)],
    )
    return _Config(study, telling.info.parameters, telling.info.cluster, rows)


def _size(
    config: Campaign, engine: Engine, shape: tuple[int, int], row: dict[Any, Any]
) -> SharedSize:
    own = [run for run in config.runs if _shape(run) == shape]
    # A campaign that ended at this size would be examined here, and against the smaller sizes.
    so_far = config.only(run for run in config.runs if _shape(run) <= shape)
    (examined,) = compute(examinations, so_far, engine)
    main = config.run(examined.run)
    is_examined = main in own and bool(examined.findings or main.has_trace)
    findings = [
        SharedFinding(
            cause=found.cause if found.cause in CAUSES else "other",
            rule=_word(found.rule),
            saving_share=found.saving_share and round(min(max(found.saving_share, 0), 1), 4),
            basis=found.basis,
        )
        for found in examined.findings
    ]
    on_gpus = any(run.has_device_work for run in own)
    return SharedSize(
        ranks=shape[0],
        nodes=shape[1] or None,
        gpus=own[0].info.gpus or (shape[0] if on_gpus else None),
        runs=[_run(run, _amount(row.get("step_us"))) for run in own],
        step_us=_amount(row.get("step_us")),
        efficiency=_amount(row.get("efficiency")),
        findings=findings if is_examined else None,
        trials=[trial for run in own for trial in _trials(run)],
    )


def _run(run: Run, step_us: float | None) -> summary.SharedRun:
    info = run.info
    digest = hashlib.sha256(msgspec.json.encode([info.cluster, info.job_id, info.wall_s]))
    for table, column in _FINGERPRINT.items():
        digest.update(run.stored.table(table)[column].tobytes())
    return summary.SharedRun(
        id=digest.hexdigest()[:16],
        cluster=_word(info.cluster),
        job_id=_word(info.job_id),
        wall_s=_amount(info.wall_s),
        outside_steps_s=_outside_steps_s(run, step_us),
        is_guest=info.where == "allocation",
    )


def _outside_steps_s(run: Run, step_us: float | None) -> float | None:
    """Return the time outside steps, or None for a run that went on after the timed steps."""
    info, steps = run.info, len(set(run.steps.timings["step"].tolist()))
    if not (info.stops_early and info.state == "completed" and info.wall_s and steps and step_us):
        return None
    return _amount(info.wall_s - steps * step_us / 1e6)


def _trials(run: Run) -> list[SharedTrial]:
    """Return the trials that answer a finding. Those of the user's own ideas stay private."""
    trials = []
    for result in run.info.trials:
        if result.cause in CAUSES:
            is_ours = result.rule in built_in()["rules"]
            name = "combined" if result.parts > 1 else (is_ours and _word(result.trial)) or "other"
            speedup = _amount(result.measured_speedup)
            ends = map(_amount, (result.speedup_low, result.speedup_high))
            trials.append(
                SharedTrial(
                    cause=result.cause,
                    rule=_word(result.rule),
                    trial=name,
                    verdict=result.verdict,
                    predicted_speedup=_amount(result.predicted_speedup),
                    speedup=Ratio(speedup, *ends) if speedup else None,
                    changes_numerics=result.changes_numerics,
                )
            )
    return trials


def _against_ddp(config: _Config, configs: list[_Config]) -> Study:
    twins = [other for other in configs if _are_twins(config, other)]
    if len(twins) != 1:
        return config.study
    theirs = {(row["ranks"], row["nodes"]): row for row in twins[0].scaling if row}
    sizes = []
    for size, ours in zip(config.study.sizes, config.scaling, strict=True):
        ddp = theirs.get((size.ranks, size.nodes or 0))
        if ours and ddp and _alike(ours["samples_per_step"], ddp["samples_per_step"]):
            pairs = (("step_us", "step_us"), ("low_us", "high_us"), ("high_us", "low_us"))
            value, *ends = (_amount(ours[b] and ddp[a] / ours[b]) for a, b in pairs)
            size = replace(size, against_ddp=Ratio(value, *ends) if value else None)
        sizes.append(size)
    return replace(config.study, sizes=sizes)


def _are_twins(horovod: _Config, ddp: _Config) -> bool:
    """Return whether both ran one model on one machine, and differ in one parameter at most."""
    one, other = horovod.study, ddp.study
    changed = {key for key, _ in horovod.parameters.items() ^ ddp.parameters.items()}
    return (
        (one.framework, other.framework) == ("horovod", "ddp")
        and (one.workload, one.hardware, horovod.cluster)
        == (other.workload, other.hardware, ddp.cluster)
        and len(changed) <= 1
        and (
            _alike(one.reduced_bytes, other.reduced_bytes)
            or (bool(changed) and None in (one.reduced_bytes, other.reduced_bytes))
        )
    )


def _alike(one: float | None, other: float | None) -> bool:
    return bool(one and other and math.isclose(one, other, rel_tol=_SAME_WITHIN))


def _amount(value: float | None) -> float | None:
    return float(f"{value:.6g}") if value and 0 < value < 1e15 else None


def _word(text: str | None) -> str | None:
    return text if text and re.fullmatch(summary.WORD, text) else None
