"""The critical path of a step, and what replay predicts for each change."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.advice.in_use import is_native
from rankscope._analysis.model.step_parts import PARTS
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.kernels import short_name
from rankscope._analysis.tables.idle import MOST_UNEXPLAINED
from rankscope._base.wording import capitalised, duration, percent, rounded

_EXPLANATION = (
    "The critical path is the chain of work, across ranks, threads and streams, that decides when "
    "a step ends: speeding up anything else gains nothing. Replay runs the same dependencies with "
    "one thing changed. Gains do not add up, since each change exposes the next limit."
)
_VERDICTS = {
    "host": ("host-bound", "Python and launches"),
    "input": ("input-bound", "fetching input"),
    "transfer": ("communication-bound", "moving data between ranks"),
    "compute": ("compute-bound", "computing"),
    "copy": ("bound by memory copies", "copying memory"),
    "wait": ("bound by late ranks", "waiting for ranks that were not replayed"),
}
_CHANGES = {
    "none": "Nothing",
    "no_straggler": "No rank later than the others",
    "stages_balanced": "The same work in each stage",
    "all_work_even": "The same work on all ranks, in all steps",
    "micro_batches_doubled": "Twice as many micro-batches",
    "input_hidden": "Input always ready",
    "links_faster": "Links {factor} times as fast",
    "kernels_faster": "{family} work {factor} times as fast",
    "perfect_overlap": "All communication overlapped",
    "ideal_network": "Transfers that take no time",
}
_CHANGE_COLUMNS: dict[str, Column] = {
    "change": ("Change", str),
    "step_us": ("Step", duration),
    "speedup": ("Speed-up", "{:.2f}".format),
    "saving_share": ("Saving", lambda share: saving(share)),
    "note": ("Note", str),
}
_PATH_COLUMNS: dict[str, Column] = {
    "name": ("On the critical path", short_name),
    "part": ("Part", str),
    "path_us": ("Time a step", duration),
    "share": ("Share", percent),
}
_PART_COLUMNS: dict[str, Column] = {
    "part": ("Part", str),
    "share": ("Of the critical path", percent),
    "of_step": ("Of the mean rank's step", percent),
}
_WITHOUT_STEPS = (
    "The path can run on the host while the GPU is busy, so it holds less compute than the GPU's "
    "own time does."
)
_OWN_CODE = "the program's own code"
_SAME_STEP = (
    "Several changes end at the same step, since other work sets the pace from there on, such as "
    "that of the host, which the profiler slows."
)
_BEYOND_THE_MEAN = "More than the mean rank's input: all wait for the one that fetches longest."
_BESIDE_A_FINDING = {
    "input_hidden": ("input_pipeline", "The finding's {} rests on the wait that was measured."),
    "no_straggler": ("straggler", "The finding's {} is for the late ranks alone."),
}
_WITHOUT_PEERS = ("input_hidden", "kernels_faster")
_BOUND, _IDLE_STAGES = 0.4, 0.15
_WORTH_A_ROW, _WORTH_A_REASON = 0.005, 0.03
_MOST_RANKS, _MOST_NAMES = 12, 8


def draw(results: Results) -> list[Block]:
    return section("What limits a step", results.per_run(_of_run), _EXPLANATION)


def saving(share: float) -> str:
    return percent(round(share, 3) + 0)


def path_shares(results: Results, run: str) -> "pd.Series[float]":
    shares = results.of_run("critical_path", run).groupby("part")["share"].sum()
    return shares.sort_values(ascending=False)


def sentences(results: Results, run: str) -> Iterator[str]:
    if not len(shares := path_shares(results, run)):
        return
    if (results.of_run("coverage", run)["unexplained_share"] > MOST_UNEXPLAINED).any():
        yield "what limits the job is unknown, because lost records pass for time on the host."
        return
    part, share = str(shares.index[0]), float(shares.iloc[0])
    verdict, activity = _VERDICTS[part]
    changes = results.of_run("what_if", run)
    if part == "host" and is_native(results.campaign.run(run)):
        activity = f"{_OWN_CODE} and launches"
    if part == "transfer" and changes["upper_bound"][changes["change"] == "ideal_network"].any():
        activity = "collectives, which includes waiting for ranks that are missing here"
    if part == "host" and (changes["basis"] == "profiled").any():
        activity += ", to which the profiler adds"
    seen = " as far as its traced ranks show" if results.lacks_ranks(run) else ""
    if _idle_in_pipeline(results, run) >= _IDLE_STAGES:
        yield (
            f"the job is bound by its pipeline{seen}: stages wait for one another, while "
            f"{percent(share)} of the critical path is {activity}."
        )
    elif share >= _BOUND:
        text = f"the job is {verdict}{seen}: {percent(share)} of its critical path is {activity}."
        yield text + (_room_for_the_host(results, run) if part == "host" else "")
    else:
        yield (
            f"no one thing limits the job{seen}: {percent(share)} of its critical path is "
            f"{activity}, and {percent(shares.iloc[1])} is {_VERDICTS[str(shares.index[1])][1]}."
        )


def _idle_in_pipeline(results: Results, name: str) -> float:
    """Return the share of a step that a stage waits. The critical path shows none of that."""
    run = results.campaign.run(name)
    if not run.layout.has("pipeline") or not len(results.of_run("steps", name)):
        return 0.0
    mean = results.mean_step(name)
    waiting_us = mean["wait_us"] + mean["transfer_us"] * run.collectives.hold_waiting
    return float(waiting_us / (mean["step_us"] or 1))


def _room_for_the_host(results: Results, run: str) -> str:
    """Say how little a faster host saves where the GPU is busy for much of the step.

    A host that only just lags behind the GPU is on the critical path all the time.
    """
    mean = results.mean_step(run)
    if not len(results.of_run("device_time", run)) or not mean["step_us"] > 0:
        return ""
    if (busy := mean["compute_us"] / mean["step_us"]) < _BOUND:
        return ""
    return f" But the GPU computes for {percent(busy)} of the step, which no faster host shortens."


def accuracy(unchanged: dict[str, Any]) -> str:
    """Say how well replay matches the measured step, given the row `none` of `what_if`."""
    if unchanged["error_share"] is None:
        return str(unchanged["note"])
    error = abs(round(unchanged["error_share"], 3))
    return (
        f"With nothing changed, replay is {f'{percent(error)} off' if error else 'within 0.1% of'} "
        "the profiled step. That checks only that every wait has a cause, not the predictions. "
        f"Savings are against the {unchanged['basis']} step of "
        f"{duration(unchanged['measured_us'])}. {unchanged['note'] or ''}"
    ).strip()


def _of_run(results: Results, run: str) -> list[Block]:
    changes, path = results.of_run("what_if", run), results.of_run("critical_path", run)
    if not len(changes) or not (len(path) or len(results.of_run("steps", run))):
        return []
    rows = as_rows(changes)
    blocks: list[Block] = [Paragraph(accuracy(rows[0]))]
    if not len(path):
        return blocks
    names = path.groupby(["name", "part"], as_index=False)[["path_us", "share"]].sum()
    if is_native(results.campaign.run(run)):
        names["name"] = names["name"].replace(UNRECORDED, _OWN_CODE)
    worded = changes.assign(change=list(map(_in_words, rows))).iloc[1:]
    if _saves_more_than_its_input(results, run):
        is_bare = (worded["change"] == _CHANGES["input_hidden"]) & worded["note"].isna()
        worded["note"] = worded["note"].mask(is_bare, _BEYOND_THE_MEAN)
    for change, note in _against_the_findings(results, run):
        is_its = worded["change"] == _CHANGES[change]
        worded["note"] = worded["note"].mask(is_its, (worded["note"] + " ").fillna("") + note)
    has_peers = len(results.campaign.run(run).collectives.between_ranks)
    if len(results.of_run("ranks", run)) == 1 and not has_peers:
        worded = worded[changes["change"].iloc[1:].isin(_WITHOUT_PEERS)]
    if len(worded) > 1 and len(notes := worded["note"].unique()) == 1 and pd.notna(notes[0]):
        blocks, worded = [*blocks, Paragraph(notes[0])], worded.assign(note=None)
    return [
        *leads(sentences(results, run)),
        *_by_part(results, run),
        _by_rank(path),
        grid(names.nlargest(_MOST_NAMES, "share"), _PATH_COLUMNS),
        *blocks,
        grid(worded.sort_values("step_us", kind="stable"), _CHANGE_COLUMNS),
        *([Paragraph(_SAME_STEP)] if _meet_the_host(results, run) else []),
    ]


def _meet_the_host(results: Results, run: str) -> bool:
    """Tell whether changes of unlike size gain the same, in a step that a profiler slowed."""
    changes = results.of_run("what_if", run)
    changes = changes[
        (changes["saving_share"] >= _WORTH_A_REASON) & (changes["basis"] == "profiled")
    ]
    unlike = changes[changes["change"].isin(("kernels_faster", "links_faster", "ideal_network"))]
    is_repeated = unlike["step_us"].map(duration).duplicated().any()
    return bool(is_repeated and results.campaign.run(run).has_device_work)


def _saves_more_than_its_input(results: Results, run: str) -> bool:
    changes, mean = results.of_run("what_if", run), results.mean_step(run)
    saved = changes["saving_share"][changes["change"] == "input_hidden"].max()
    is_more = saved > mean["input_us"] / mean["step_us"] + _WORTH_A_ROW
    return bool(is_more and len(results.of_run("ranks", run)) > 1)


def _against_the_findings(results: Results, run: str) -> Iterator[tuple[str, str]]:
    """Yield a note for each change whose saving is not that of the finding on it."""
    changes, found = results.of_run("what_if", run), results.of_run("findings", run)
    for change, (cause, note) in _BESIDE_A_FINDING.items():
        replayed = changes["saving_share"][changes["change"] == change].max()
        for promised in found["saving_share"][found["cause"] == cause].dropna().head(1):
            can_differ = replayed > (promised if cause == "straggler" else 0)
            if can_differ and saving(replayed) != percent(promised):
                yield change, note.format(percent(promised))


def _by_part(results: Results, run: str) -> list[Block]:
    mean = results.mean_step(run)
    of_step = mean[list(PARTS)].rename(lambda part: part.removesuffix("_us")) / mean["step_us"]
    table = pd.DataFrame({"share": path_shares(results, run), "of_step": of_step})
    table = table.fillna({"share": 0}).sort_values("share", ascending=False)
    table = table[table.max(axis=1) >= _WORTH_A_ROW].rename_axis("part").reset_index()
    differ = ((table["share"] - table["of_step"]).abs() >= _WORTH_A_ROW).any()
    why = [Paragraph(_why_they_differ(results, run))] if differ else []
    if pd.isna(mean["step_us"]) and results.campaign.run(run).has_device_work:
        why = [Paragraph(_WITHOUT_STEPS)]
    return [grid(table, _PART_COLUMNS), *why]


def _why_they_differ(results: Results, name: str) -> str:
    run = results.campaign.run(name)
    reasons = {
        "follows whichever rank is last, and so holds no wait for it": len(run.traced) > 1,
        "runs on the host, or through a transfer, while other work goes on": (
            run.has_device_work or run.size > 1
        ),
        "is of the profiled steps, which are only scaled to the timed one": results.is_timed(name),
    }
    first, *more = [text for text, holds in reasons.items() if holds] or ["skips other threads"]
    return f"The two differ because the path {first}." + "".join(f" It also {t}." for t in more)


def _in_words(row: dict[str, Any]) -> str:
    text = _CHANGES[row["change"]].format(family=row["family"], factor=rounded(row["factor"] or 1))
    return capitalised(text)


def _by_rank(path: pd.DataFrame) -> Chart:
    times = path.pivot_table("path_us", "rank", "part", "sum", fill_value=0)
    times = times.loc[times.sum(axis=1).nlargest(_MOST_RANKS).index].sort_index()
    traces = [
        charts.time_bar(part, times[part], colour)
        for part, colour in colours.PARTS.items()
        if part in times
    ]
    figure = charts.bars([f"rank {rank}" for rank in times.index], traces, "time per step (ms)")
    title = "The critical path, by the rank that it runs through"
    return Chart(title, figure, times.add_suffix("_us").reset_index())
