"""What each size would cost, and which one to ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.series import Size
from rankscope._analysis.scaling import efficiency
from rankscope._analysis.scaling.forecast.forecaster import Estimate, Forecaster
from rankscope._analysis.scaling.forecast.growth import Shape
from rankscope._analysis.scaling.forecast.jobs import shape_of, unnamed
from rankscope._base.wording import listed

SCHEMA = {
    **dict.fromkeys(("run", "config"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    **dict.fromkeys(("step_us", "low_us", "high_us", "efficiency", "speedup"), "float64"),
    **dict.fromkeys(("samples_per_s", "cost_ratio", "hours", "node_hours"), "float64"),
    **dict.fromkeys(("gpu_hours", "charge", "check_error"), "float64"),
    "basis": TEXT,
    "recommended": "bool",
    "note": TEXT,
    "samples_per_step": "float64",
    "hours_cover": TEXT,
    **efficiency.COLUMNS,
}

USUAL_FLOOR = 0.8
"""The efficiency that the POP centre of excellence counts as acceptable."""
DOUBLINGS = 3
_LEEWAY = 0.9
"""At the end of its interval, a forecast must keep this share of the floor."""
_FAULTS_OF_THE_MACHINE = ("node_failure", "preempted")


@dataclass(frozen=True)
class Goal:
    """The limits that a size must keep. Without any, the floor on efficiency is `USUAL_FLOOR`."""

    least_efficiency: float | None = None
    deadline_h: float | None = None
    budget_node_h: float | None = None
    samples: float | None = None
    tokens: float | None = None
    steps: float | None = None
    """The whole training, as steps of the smallest measured size."""

    @property
    def floor(self) -> float:
        usual = 0.0 if self.deadline_h or self.budget_node_h else USUAL_FLOOR
        return usual if self.least_efficiency is None else self.least_efficiency

    def steps_at(self, base: Size) -> float | None:
        """Return the steps of the whole training at the smallest size, if they are known."""
        if self.tokens:
            return base.tokens and self.tokens / base.tokens
        if self.samples:
            return base.samples and self.samples / base.samples
        return self.steps


def outlook(forecaster: Forecaster, goal: Goal, ranks: Sequence[int] = ()) -> pd.DataFrame:
    """Tabulate the measured sizes and `ranks`, by default three doublings, and mark the best."""
    measured = [shape_of(size) for size in forecaster.series.sizes]
    wanted = ranks or [measured[-1].ranks << doubling for doubling in range(1, DOUBLINGS + 1)]
    known = {shape.ranks for shape in measured}
    shapes = sorted({*measured, *(forecaster.shape(n) for n in wanted if n not in known)})
    table = frame(SCHEMA, (_row(forecaster, goal, shape) for shape in shapes))
    table = efficiency.with_efficiencies(table, forecaster.series)
    fitting = table[
        ~shortfalls(table, goal).any(axis=1) & table["speedup"].notna() & table["note"].isna()
    ]
    if len(fitting) and is_comparable(table):
        best = fitting["node_hours"].idxmin() if goal.deadline_h else fitting["speedup"].idxmax()
        table.loc[best, "recommended"] = True
    if unnamed(forecaster.series) == "nodes":
        table.loc[:, ["nodes", "node_hours", "cost_ratio"]] = float("nan")
    return table


def is_comparable(table: pd.DataFrame) -> bool:
    """Tell whether every measured size has a throughput, since one without may be the best."""
    return bool(table["speedup"][table["basis"] == "measured"].notna().all())


def shortfalls(table: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Tell which limits each size breaks. Deadline and budget must hold at the interval's end."""
    worst = (table["high_us"] / table["step_us"]).fillna(1)
    is_forecast, charged = table["basis"] == "forecast", efficiency.as_charged(table)
    return pd.DataFrame(
        {
            "efficiency floor": (charged["efficiency"] < goal.floor)
            | (is_forecast & (charged["efficiency_low"] < _LEEWAY * goal.floor)),
            **_overruns(table, goal, worst),
        }
    )


def _overruns(
    table: pd.DataFrame, goal: Goal, longer: "pd.Series[float]"
) -> dict[str, "pd.Series[bool]"]:
    """Tell which sizes miss the deadline and the budget, if their steps are that much longer."""
    return {
        "deadline": table["hours"] * longer > (goal.deadline_h or float("inf")),
        "budget": table["node_hours"] * longer > (goal.budget_node_h or float("inf")),
    }


def undecided(table: pd.DataFrame, goal: Goal) -> "pd.Series[Any] | None":
    """Return the smallest forecast size that meets the goal at only one end of its interval."""
    rows, meets = table[(table["basis"] == "forecast") & table["note"].isna()], []
    charged = efficiency.as_charged(rows)["efficiency"]
    for end in ("low_us", "high_us"):
        longer = rows[end] / rows["step_us"]
        overruns = pd.DataFrame(_overruns(rows, goal, longer)).any(axis=1)
        meets.append((charged / longer >= goal.floor) & ~overruns)
    return next((row for _, row in rows[meets[0] != meets[1]].iterrows()), None)


def _row(forecaster: Forecaster, goal: Goal, shape: Shape) -> dict[str, Any]:
    series, estimate = forecaster.series, forecaster.estimate(shape)
    row: dict[str, Any] = shape._asdict()
    row |= {"config": series.config, "recommended": False, "check_error": forecaster.check_error}
    if isinstance(estimate, Unavailable):
        return row | {"run": series.sizes[-1].runs[0].name, "note": estimate.reason}
    return row | {
        "run": estimate.source.runs[0].name,
        "step_us": estimate.step_us,
        "samples_per_step": estimate.job.samples,
        "low_us": estimate.low_us,
        "high_us": estimate.high_us,
        "basis": "forecast" if estimate.evidence else "measured",
        "note": _objection(forecaster, shape) if estimate.evidence else None,
        **dict(_throughput_and_cost(forecaster, goal, shape, estimate)),
    }


def _objection(forecaster: Forecaster, shape: Shape) -> str | None:
    """Say why a forecast size is not recommended: a run failed on the way, or it is too far."""
    largest = forecaster.series.sizes[-1].ranks
    for info in forecaster.series.failed:
        applies = info.ranks == shape.ranks or largest < (info.ranks or 0) < shape.ranks
        if applies and info.cause not in _FAULTS_OF_THE_MACHINE:
            cause = info.cause or "see its reason"
            return f"The run {info.name} failed ({cause}). Mend that first."
    if shape.ranks > largest << DOUBLINGS:
        return (
            f"Beyond {1 << DOUBLINGS} times the largest run, switches and file systems that no "
            "run has loaded may decide. Measure a larger size before you rely on it."
        )
    return None


def _throughput_and_cost(
    forecaster: Forecaster, goal: Goal, shape: Shape, estimate: Estimate
) -> Iterator[tuple[str, float | str | None]]:
    series, source = forecaster.series, estimate.source
    base, info = series.sizes[0], source.runs[0].info
    if not (work := estimate.job.work) or not estimate.step_us:
        return
    speedup = work * base.step_us / estimate.step_us
    yield "speedup", speedup
    yield "efficiency", speedup * base.ranks / shape.ranks
    yield "cost_ratio", shape.nodes / (base.nodes or 1) / speedup
    yield "samples_per_s", base.samples and base.samples * work / estimate.step_us * 1e6
    if steps := goal.steps_at(base):
        step_us = estimate.step_us + (source.pauses_us or 0)
        hours = (steps / work * step_us + (source.once_us or 0)) / 3.6e9
        yield "hours_cover", _covered(source)
        node_hours = hours * shape.nodes
        yield "hours", hours
        yield "node_hours", node_hours
        yield "gpu_hours", info.gpus and node_hours * info.gpus / (source.nodes or 1)
        yield "charge", info.charge_per_node_hour and node_hours * info.charge_per_node_hour


def _covered(size: Size) -> str:
    """Say what the hours count besides training steps."""
    lives = [life for run in size.runs if (life := run.steps.life)]
    if any(life.journal.is_whole for life in lives):
        return "start-up, training and all pauses"
    names = {"evaluation": "evaluation", "checkpoint": "checkpoints"}
    pauses = [name for kind, name in names.items() if any(life.pause(kind) for life in lives)]
    rollouts = ["rollouts"] * any(life.pause("rollout") for life in lives)
    counted = listed([*(["start-up"] if lives else []), "training steps", *rollouts, *pauses])
    return counted if len(pauses) == len(names) else f"{counted} only"
