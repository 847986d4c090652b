"""A job from its start to its end: what its time went to, and how its speed changed."""

from collections.abc import Iterator

from rankscope._analysis.model.drift import slowdown_of
from rankscope._analysis.model.life import STEP_PARTS
from rankscope._analysis.model.run import Run
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Panel, Paragraph, leads, panels_or_blocks
from rankscope._analysis.report.results import Results
from rankscope._analysis.scaling.comparison.summary import summary
from rankscope._base.wording import counted, duration, listed, percent

_PARTS = {
    "startup": ("start-up", colours.SAND),
    "training": ("training", colours.INDIGO),
    "rollout": ("rollouts", colours.PURPLE),
    "evaluation": ("evaluation", colours.CYAN),
    "checkpoint": ("checkpoints", colours.OLIVE),
    "stall": ("stalls", colours.WINE),
    "profiler": ("profiling", colours.PALE),
    "ending": ("after the last step", colours.GUIDE),
}
_EXPLANATION = (
    "From the first rank, which timed every step. Start-up lasts from Python's start to the end of "
    "the second step. An evaluation is a step in which a model runs without gradients far more "
    "often than usual. A stall is a single step of over five times the usual length."
)
_WORTH_NAMING = 0.05
_MOST_RUNS = 6


def draw(results: Results) -> list[Block]:
    panels = [
        Panel(results.label(run.name), _of_run(results, run), at == 0)
        for at, run in enumerate(_runs(results))
    ]
    return [*panels_or_blocks(panels), Paragraph(_EXPLANATION)] if panels else []


def sentences(results: Results) -> list[str]:
    return [
        text for run in _runs(results)[:1] for text in results.about(run.name, _told(results, run))
    ]


def _runs(results: Results) -> list[Run]:
    names = sorted(results.tables["job_time"]["run"].unique(), key=lambda n: n != results.main_run)
    return [results.campaign.run(name) for name in names[:_MOST_RUNS]]


def _told(results: Results, run: Run) -> Iterator[str]:
    life, rows = run.steps.whole_life, results.of_run("job_time", run.name).set_index("part")
    assert life
    shares = rows["share"].drop("training").sort_values(ascending=False)
    spent = [f"{percent(rows['share']['training'])} went to training"]
    spent += [
        f"{percent(share)} {'passed' if part == 'ending' else 'to'} {_PARTS[str(part)][0]}"
        for part, share in shares.items()
        if share >= _WORTH_NAMING
    ]
    steps, wall = counted(life.journal.steps, "step"), duration(rows["time_us"].sum())
    yield (
        f"the job took {wall} for {steps}, with a mean step of {duration(life.steps_us.mean())}. "
        f"Of that time, {listed(spent)}."
    )
    if found := slowdown_of(life):
        when = "over the job" if found.is_gradual else f"at step {found.step:,}"
        yield f"steps slowed from {duration(found.before_us)} to {duration(found.after_us)} {when}."
    for step, changes in results.of_run("snapshots", run.name).groupby("step"):
        yield summary(changes.assign(run=f"a window at step {step:,}, against the first"))


def _of_run(results: Results, run: Run) -> list[Block]:
    life, rows = run.steps.whole_life, results.of_run("job_time", run.name)
    assert life
    bars = [
        charts.time_bar(_PARTS[part][0], [time_us / 1000], _PARTS[part][1])
        | {"hovertemplate": "%{x:.4g} s"}
        for part, time_us in zip(rows["part"], rows["time_us"], strict=True)
        if time_us
    ]
    blocks = life.blocks[["first_step", "steps", *(f"{part}_us" for part in STEP_PARTS)]]
    columns = [
        {
            "type": "bar",
            "name": _PARTS[part][0],
            "x": charts.numbers(blocks["first_step"] + (blocks["steps"] - 1) / 2),
            "y": charts.numbers(blocks[f"{part}_us"] / blocks["steps"], 1e-3),
            "width": charts.numbers(blocks["steps"]),
            "marker": {"color": _PARTS[part][1], "line": {"width": 0}},
        }
        for part in STEP_PARTS
        if blocks[f"{part}_us"].any()
    ]
    axes = charts.titled("step"), charts.titled("time per step (ms)")
    return [
        *leads(_told(results, run)),
        Chart("The job's wall time", charts.bars([""], bars, "time (s)"), rows),
        Chart("Step time through the job", charts.figure(columns, *axes, barmode="stack"), blocks),
    ]
