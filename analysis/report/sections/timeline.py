"""A typical step and the worst one, across ranks."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.model.graph import is_small
from rankscope._analysis.model.lanes import Lanes
from rankscope._analysis.model.rank_trace import traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.step_view import MOST_RANKS, StepView, step_views, typical_and_worst
from rankscope._analysis.report import colours
from rankscope._analysis.report.page import Block, Panel, Paragraph, StepChart, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import counted, duration, shortened
from rankscope._pipeline.store.schema import THREAD_STATES

_EXPLANATION = (
    "The black line is the critical path through the ranks shown, drawn under the rank that it "
    "follows. Where several parts fall into one pixel, they share its height. For every thread and "
    "stream, open the file that `rankscope export` writes in Perfetto."
)
_MOST_RUNS = 3
_MOST_STRETCHES = 100_000
"""The limit for the whole page, on which a stretch takes about 25 bytes."""
_LONGEST_NAME = 300
_ROWS = ("step", "critical path", "thread")
_APART = "The ranks' clocks could not be aligned, so each starts at 0."


def draw(results: Results) -> list[Block]:
    runs = results.with_steps.sort_values(
        "run", key=lambda run: run == results.main_run, kind="stable"
    )
    shown = runs[::-1].drop_duplicates("config")["run"].head(_MOST_RUNS).tolist()
    views = {run: _of_run(results, run, _MOST_STRETCHES // 2 // len(shown)) for run in shown}
    if len(results.traced) > 1:
        blocks: list[Block] = [Panel(results.label(r), views[r], r == shown[0]) for r in shown]
    else:
        blocks = [block for own in views.values() for block in own]
    return section("Timeline", blocks, _EXPLANATION)


def _of_run(results: Results, run: str, most_stretches: int) -> list[Block]:
    steps = results.of_run("steps", run).drop_duplicates(["rank", "step"])
    typical, worst = typical_and_worst(steps)
    titles = {typical: "A typical step", worst: "The worst step"}
    titles = titles if typical != worst else {typical: "The profiled step"}
    of_run, small = results.campaign.run(run), is_small(results.campaign)
    found = step_views(of_run, titles, most_stretches, results.engine, small=small)
    if not (views := [view for view in found if view]):
        return [Paragraph("A step is empty, or holds too many events to be drawn on this page.")]
    end_ns = max(int(view.stretches["end_ns"].max()) for view in views)
    return [
        _drawn(view, titles[view.step], steps[steps["step"] == view.step], end_ns) for view in views
    ]


def of_threads(run: Run, threads: pd.DataFrame) -> list[Block]:
    """Draw the states of threads alone, from the recording's start for as long as fits the page."""
    waiting = threads[threads["is_main"]].nlargest(MOST_RANKS // 3, "waiting_share")["rank"]
    ranks = run.sample_of(run.with_states, MOST_RANKS, waiting)
    lanes, is_cut = Lanes(run, len(ranks), _MOST_STRETCHES), False
    for trace in traces(ranks):
        rank, most = trace.rank, _MOST_STRETCHES // _MOST_RUNS // len(ranks)
        first_ns, last_ns = rank.traced_ns.min(), rank.traced_ns.max()
        earlier = len(trace.events.load(THREAD_STATES, before_ns=first_ns))
        until_ns = min(trace.events.start_of_nth(THREAD_STATES, earlier + most) or last_ns, last_ns)
        lanes.add(trace, first_ns, until_ns)
        is_cut |= until_ns < last_ns
    if not len(table := lanes.table):
        return []
    islands = run.of_ranks("island", table["rank"].to_numpy())
    zero_ns = table["start_ns"].groupby(islands).transform("min")
    table = table.assign(start_ns=table["start_ns"] - zero_ns, end_ns=table["end_ns"] - zero_ns)
    notes = {
        f"{len(ranks)} of {len(run.with_states):,} ranks.": len(ranks) < len(run.with_states),
        "Only the start of the recording fits this page.": is_cut,
        _APART: len(set(islands)) > 1,
        _left_out(lanes.left_out): lanes.left_out,
    }
    footnote = " ".join(note for note, applies in notes.items() if applies)
    title, end_ns = "The state of each thread", int(table["end_ns"].max())
    return [_chart(title, table.assign(row="thread"), end_ns, footnote, "recording")]


def _drawn(view: StepView, title: str, steps: pd.DataFrame, end_ns: int) -> StepChart:
    rows = zip(_ROWS, (view.stretches, view.path, view.lanes), strict=True)
    table = pd.concat([own.assign(row=row) for row, own in rows if len(own)])
    title = f"{title}: step {view.step}, {duration(steps['step_us'].mean())}"
    return _chart(title, table, end_ns, _footnote(view, len(steps)), "step")


def _chart(title: str, table: pd.DataFrame, end_ns: int, footnote: str, span: str) -> StepChart:
    parts = colours.PARTS | colours.STATES
    codes, names = pd.factorize(table["name"], use_na_sentinel=False)
    coded = table.assign(name=codes, part=pd.Categorical(table["part"], list(parts)).codes)
    stretches, path, lanes = (coded[coded["row"] == row] for row in _ROWS)
    rows: list[dict[str, Any]] = [
        {"rank": rank, **_lists(own)} for rank, own in stretches.groupby("rank")
    ]
    for (rank, lane), own in lanes.groupby(["rank", "lane"], sort=False) if len(lanes) else []:
        rows.append({"rank": rank, "lane": lane, **_lists(own)})
    figure: dict[str, Any] = {
        "end_ns": end_ns,
        "span": span,
        "parts": list(parts.items()),
        "names": [shortened(str(name), _LONGEST_NAME) for name in names],
        "rows": sorted(rows, key=itemgetter("rank")),
        "path": {"ranks": path["rank"].tolist()} | _lists(path),
    }
    data = table.assign(start_us=table["start_ns"] / 1000, end_us=table["end_ns"] / 1000)
    columns = ["row", "rank", "lane", "start_us", "end_us", "part", "name"]
    return StepChart(title, figure, data.filter(columns), footnote)


def _left_out(threads: int) -> str:
    return f"Left out: {counted(threads, 'thread')} that ran less, or switched too often."


def _lists(stretches: pd.DataFrame) -> dict[str, list[int]]:
    """Encode stretches as gaps and lengths, which have fewer digits than times."""
    starts, ends = stretches["start_ns"].to_numpy(), stretches["end_ns"].to_numpy()
    return {
        "gaps": (starts - np.append(0, ends)[:-1]).tolist(),
        "lengths": (ends - starts).tolist(),
        "parts": stretches["part"].tolist(),
        "names": stretches["name"].tolist(),
    }


def _footnote(view: StepView, traced: int) -> str:
    shown = view.stretches["rank"].nunique()
    notes = {
        f"{shown} of {traced:,} traced ranks: those that wait least, and a spread of "
        "the rest.": shown < traced,
        _APART: not view.on_one_clock,
        _left_out(view.threads_left_out): view.threads_left_out,
        "No critical path is drawn, since this step cannot be replayed.": not len(view.path),
    }
    return " ".join(note for note, applies in notes.items() if applies)
