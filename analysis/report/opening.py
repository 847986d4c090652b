"""The sections' conclusions in brief: the report's first screen, and its summary in sentences."""

from collections.abc import Iterator
from itertools import chain, islice

from rankscope._analysis.advice.checks.whole_job import window_share
from rankscope._analysis.report.page import Block, Notice
from rankscope._analysis.report.recommendation import left_open, not_measured, recommendation
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import (
    advice,
    fusion,
    horovod,
    hotspots,
    idle,
    inference,
    kernels,
    layout,
    measurement,
    memory,
    model_profile,
    replay,
    roofline,
    scaling,
    steps,
    stragglers,
    sweeps,
    threads,
    trials,
    whole_job,
)
from rankscope._base.snippets import with_imports
from rankscope._base.wording import capitalised, printable
from rankscope._pipeline.store.stalls.wording import in_brief

_ABOUT_A_RUN = (steps, layout, replay, stragglers, idle, kernels, roofline, fusion, memory, horovod)
_ABOUT_COMPUTE = (kernels, roofline)
_WORTH_TUNING = 0.1
_MOST_SENTENCES = 3
WHAT_TO_CHANGE = "What should I change?"
_MEASURE_SIZES = "`rankscope run --nodes 1,2,4 …`"


def answers(results: Results) -> dict[str, list[str]]:
    """Return the sentences that answer each of the three questions."""
    questions = {
        "Where does the time go?": _time,
        WHAT_TO_CHANGE: _change,
        "How many nodes should I ask for?": _size,
    }
    return {
        question: list(map(printable, islice(answer(results), _MOST_SENTENCES)))
        for question, answer in questions.items()
    }


def lines(results: Results) -> dict[str, str]:
    """Return the code that goes with the answers."""
    if next(inference.sentences(results), None):
        return {}
    kept = trials.kept(results)
    return {WHAT_TO_CHANGE: with_imports(kept["change"]) if kept else advice.first_change(results)}


def failures(results: Results) -> list[Block]:
    return [Notice(text, "See more", "trust", "failure") for text in measurement.failures(results)]


def overview(results: Results) -> list[Block]:
    """Return what limits trust the most, and the first chart that can be drawn."""
    blocks: list[Block] = [
        Notice(text, "How far to trust this", "trust", "footnote")
        for text in islice(measurement.doubts(results), 1)
    ]
    charts = (topic.overview(results) for topic in (steps, hotspots, scaling))
    return [*blocks, *islice(filter(None, charts), 1)]


def _time(results: Results) -> Iterator[str]:
    run = results.main_run
    if run and window_share(results.campaign.run(run)) < 1:
        yield from islice(whole_job.sentences(results), 1)
    if run and (spent := results.about(run, steps.sentences(results, run))):
        limits = chain(replay.sentences(results, run), stragglers.in_brief(results, run))
        yield from chain(spent, threads.in_brief(results), map(capitalised, limits))
    elif found := [*threads.in_brief(results), *hotspots.sentences(results)]:
        yield from found
    elif run:
        found = [*kernels.sentences(results, run), *horovod.sentences(results, run)]
        yield from results.about(run, found)
        yield "The trace marks no steps, so its time cannot be split into their parts."
    elif len(results.tables["scaling"]):
        is_asked = any("torch" in run.info.tools for run in results.campaign.runs)
        remedy = "" if is_asked else " Record with `--profiler torch`."
        yield f"Steps were timed, but no trace looks into them.{remedy}"
    elif found := list(model_profile.sentences(results)):
        yield from found
    elif found := list(sweeps.sentences(results)):
        yield from ("These files measure the network, and no training.", *found)
    elif stall := next(filter(None, (run.info.stall for run in results.campaign.runs)), None):
        is_told = any(info.stall is stall for info in measurement.unfinished(results)[:1])
        yield "The job hung, and left no trace." if is_told else f"The job hung. {in_brief(stall)}"
    else:
        yield "Nothing was measured. The table of runs says why."


def _change(results: Results) -> Iterator[str]:
    yield from before_the_findings(results)
    if not trials.kept(results):
        yield from advice.in_brief(results)


def before_the_findings(results: Results) -> Iterator[str]:
    """Yield the changes that were measured, which count for more than any estimate."""
    yield from islice(inference.sentences(results), 1)
    if kept := trials.kept(results):
        yield from trials.in_brief(results, kept)
    elif not results.main_run:
        yield from hotspots.greatest_gain(results)


def _size(results: Results) -> Iterator[str]:
    if all(run.info.model for run in results.campaign.runs):
        yield "The model runs on one device."
        return
    config = results.sized_config
    sizes, ahead = (results.of_config(table, config) for table in ("scaling", "forecast"))
    runs = results.of_config("runs", config) if config else results.tables["runs"]
    unfinished = list(not_measured(runs, sizes))
    if len(sizes) < 2:
        has_run = any(run.info.campaign for run in results.campaign.runs)
        why = "No run has timed steps" if has_run else "A profile alone cannot tell"
        why = "One size alone cannot tell" if len(sizes) else why
        yield from [f"{why}."] if len(sizes) or not unfinished else []
        yield from unfinished or [f"Measure several sizes: {_MEASURE_SIZES}"]
        return
    choice, growth = recommendation(ahead, results.goal, in_brief=True), scaling.growth(sizes)
    count = results.tables["runs"]["config"].nunique()
    which = f"For {config}, one of {count} configurations: " if count > 1 else ""
    if choice:
        yield which + " ".join([*scaling.doubts(results, config), choice])
        if caveats := [*unfinished, *left_open(ahead, results.goal, bool(unfinished))]:
            yield " ".join(caveats)
        yield growth
    else:
        yield from (which + growth, *unfinished)


def summarise(results: Results) -> list[str]:
    """Return the main conclusions, for the terminal and for report.json."""
    texts = [*measurement.failures(results), *scaling.sentences(results)]
    texts += [*whole_job.sentences(results), *inference.sentences(results)]
    texts += model_profile.sentences(results)
    if run := results.main_run:
        mean = results.mean_step(run)
        computes_little = mean["compute_us"] < _WORTH_TUNING * mean["step_us"]
        topics = [one for one in _ABOUT_A_RUN if not (computes_little and one in _ABOUT_COMPUTE)]
        own = (text for topic in topics for text in topic.sentences(results, run))
        texts += results.about(run, own)
    texts += threads.in_brief(results)
    texts += [*hotspots.sentences(results), *sweeps.sentences(results), *trials.sentences(results)]
    texts += measurement.doubts(results)
    return list(map(printable, texts)) or ["Nothing was measured. The report's runs say why."]
