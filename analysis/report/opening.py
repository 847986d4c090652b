"""The report's first screen: three answers and one chart. Each rests on a section below."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from rankscope._analysis.forecast.choice import Goal
from rankscope._analysis.report import advice
from rankscope._analysis.report.page import Chart
from rankscope._analysis.report.recommendation import left_open, recommendation
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import (
    horovod,
    hotspots,
    inference,
    kernels,
    measurement,
    replay,
    scaling,
    steps,
    stragglers,
    trials,
)
from rankscope._base.wording import capitalised, printable

_MOST_SENTENCES = 3
_MEASURE_SIZES = "`rankscope run --nodes 1,2,4 …`"


@dataclass(frozen=True)
class Answer:
    question: str
    sentences: list[str]


@dataclass(frozen=True)
class Opening:
    failures: list[str]
    answers: list[Answer]
    chart: Chart | None
    doubts: int


def opening(results: Results) -> Opening:
    questions = {
        "Where does the time go?": _time,
        "What should I change?": _change,
        "How many nodes should I ask for?": _size,
    }
    answers = [
        Answer(question, list(map(printable, islice(answer(results), _MOST_SENTENCES))))
        for question, answer in questions.items()
    ]
    charts = (topic.overview(results) for topic in (steps, hotspots, scaling))
    return Opening(
        list(measurement.failures(results)),
        answers,
        next(filter(None, charts), None),
        len(list(measurement.doubts(results))),
    )


def _time(results: Results) -> Iterator[str]:
    run = results.main_run
    if run and (spent := results.about(run, steps.sentences(results, run))):
        limits = chain(replay.sentences(results, run), stragglers.in_brief(results, run))
        yield from chain(spent, map(capitalised, limits))
    elif found := list(hotspots.sentences(results)):
        yield from found
    elif run:
        found = [*kernels.sentences(results, run), *horovod.sentences(results, run)]
        yield from results.about(run, found)
        yield "The trace marks no steps, so its time cannot be split into their parts."
    elif len(results.tables["scaling"]):
        yield "Steps were timed, but no trace looks into them. Record with `--profiler torch`."
    else:
        yield "Nothing was measured. The last section says why."


def _change(results: Results) -> Iterator[str]:
    batches, kept = inference.sentences(results), trials.sentences(results)
    gains = () if results.main_run else hotspots.greatest_gain(results)
    return chain(islice(batches, 1), islice(kept, 1), gains, advice.in_brief(results))


def _size(results: Results) -> Iterator[str]:
    config = results.sized_config
    sizes, ahead = (results.of_config(table, config) for table in ("scaling", "forecast"))
    if len(sizes) < 2:
        has_run = any(run.info.campaign for run in results.store.runs)
        why = "No run has timed steps" if has_run else "A profile alone cannot tell"
        why = "One size alone cannot tell" if len(sizes) else why
        yield f"{why}. To find out, measure several sizes: {_MEASURE_SIZES}"
        return
    choice, growth = recommendation(ahead, Goal(), in_brief=True), scaling.growth(sizes)
    count = results.tables["runs"]["config"].nunique()
    which = f"For {config}, one of {count} configurations: " if count > 1 else ""
    if choice:
        yield which + " ".join([*scaling.doubts(results, config), choice])
        runs = results.of_config("runs", config)
        yield from left_open(ahead, runs["ranks"][runs["state"] != "completed"])
    yield growth if choice else which + growth
