"""How far the measurement can be trusted: failures, overhead, clocks and repairs."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import pandas as pd

from rankscope._analysis.advice.checks.cores import USE_OWN_NODES
from rankscope._analysis.advice.kernel_time import NO_GPU_WORK
from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS
from rankscope._analysis.replay.run_replay import MOST_LOST
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Code, Column, Lead, Paragraph, grid
from rankscope._analysis.report.results import Results
from rankscope._analysis.tables.idle import MOST_UNEXPLAINED, lacks_launches
from rankscope._base.wording import capitalised, counted, duration, percent
from rankscope._pipeline.store.schema import RunInfo

_RUN_COLUMNS: dict[str, Column] = {
    "run": ("Run", str),
    "profiler": ("Profiler", str),
    "state": ("State", str),
    "cause": ("Cause", str),
    "ranks": ("Ranks", "{:,}".format),
    "traced_ranks": ("Traced", "{:,}".format),
    "profiled_steps": ("Steps traced", "{:,}".format),
    "lost_kernel_share": ("Kernels lost", percent),
    "unexplained_share": ("Idle, unexplained", percent),
    "job_id": ("Job", str),
    "step_source": ("Steps from", str),
    "overhead_share": ("Profiler overhead", percent),
    "clock_offset_us": ("Largest clock offset", duration),
    "clock_error_us": ("Clock error", duration),
    "reason": ("Remark", str),
}
_ORIGIN_COLUMNS: dict[str, Column] = {
    "config": ("Configuration", str),
    "command": ("Command", str),
    "version": ("Version of the code", str),
    "commit": ("Git commit", str),
}
_NOTE_COLUMNS: dict[str, Column] = {
    "level": ("Level", str),
    "message": ("What happened", str),
    "run": ("Run", str),
    "file": ("File", lambda path: PurePath(path).name),
}
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OF_THE_SCRIPT = ("crash", "hang", "out_of_memory")
_MOST_NAMED = 3
_NOISY = 1.25
_TOO_GOOD = 1.15
_HIGH_OVERHEAD = 0.1
_CLEAN = "No file needed a repair, and no gap was found in the data."
_ONLY_NOTES = "No gap was found in the data."
_OVERHEAD = "Profiler overhead is the share of a profiled step that the profiler added."
_UNKNOWN_OVERHEAD = (
    "The profiler's overhead is unknown: that takes steps timed with and without it. "
    "It inflates the host's time most."
)
_ORIGIN = (
    "Runs are compared only if they ran the same command and the same code. A value that is not "
    "known to be harmless is shown as ***, or by its place in a sweep, as in value2."
)
_CLOCKS = "Clock offsets between hosts are corrected, to within the clock error."


def draw(results: Results) -> list[Block]:
    clocks = results.tables["ranks"].set_index("run")[["clock_offset_us", "clock_error_us"]]
    clocks = clocks.abs().groupby("run").max()
    runs = results.tables["runs"].join(
        clocks.loc[:, clocks.any()].reindex(columns=clocks.columns), on="run"
    )
    seen = results.tables["coverage"].set_index("run")
    runs = runs.join(seen.mask(seen == 0), on="run")
    has_overhead = runs["overhead_share"].notna().any()
    remarks = {
        _OVERHEAD: has_overhead,
        _UNKNOWN_OVERHEAD: not has_overhead and results.main_run is not None,
        _CLOCKS: runs["clock_offset_us"].any(),
    }
    method = " ".join(text for text, applies in remarks.items() if applies)
    notes = results.tables["notes"]
    texts = [*doubts(results), *failures(results)] or [_ONLY_NOTES if len(notes) else _CLEAN]
    blocks: list[Block] = [*map(Lead, texts), *([Paragraph(method)] if method else [])]
    blocks.append(grid(runs, _RUN_COLUMNS, most_rows=500))
    if len(origins := runs.dropna(subset="command").drop_duplicates(list(_ORIGIN_COLUMNS))):
        blocks += [Paragraph(_ORIGIN), grid(origins, _ORIGIN_COLUMNS, most_rows=500)]
    blocks += [
        Code(run.info.last_lines, f"Last lines of {run.name}")
        for run in results.campaign.runs
        if run.info.last_lines and run.info.state != "completed"
    ]
    if len(notes):
        # One of each kind comes first, so that a thousand alike cannot hide another.
        order = notes.assign(nth=notes.groupby("code").cumcount() // 10)
        order = order.sort_values(["nth", "level"], ascending=[True, False], kind="stable")
        blocks.append(grid(order, _NOTE_COLUMNS, most_rows=100))
    setting = [*results.tables["ranks"]["device_name"].dropna().unique(), *results.versions()]
    return blocks + ([Paragraph(f"Measured with {', '.join(setting)}.")] if setting else [])


def unfinished(results: Results) -> list[RunInfo]:
    infos = (run.info for run in results.campaign.runs)
    return sorted((info for info in infos if info.state != "completed"), key=_urgency)


def failures(results: Results, folders: Mapping[str, PurePath] | None = None) -> Iterator[str]:
    """Name the runs that did not complete, and for the first why, its log and how to go on.

    `folders` says where campaigns lie. A page does without, since it is passed on.
    """
    runs, short = results.campaign.runs, unfinished(results)
    if not short:
        return
    named = [f"{info.name} ({info.cause or info.state})" for info in short]
    listed = ", ".join(named[:_MOST_NAMED]) + (" and more" if len(named) > _MOST_NAMED else "")
    which = f"{len(short)} of {len(runs):,} runs" if len(runs) > 1 else "The run"
    texts, first = [f"{which} did not complete: {listed}."], short[0]
    if first.reason:
        texts.append(f"In {first.name}: {first.reason}" if len(short) > 1 else first.reason)
    if first.cause != "hang" and (frames := _FRAME.findall(first.last_lines or "")):
        texts.append("It was raised at {}:{}.".format(*frames[-1]))
    if first.campaign and first.where:
        folder = (folders or {}).get(first.campaign, PurePath(first.campaign))
        texts += [f"Log: `{folder / first.log}`."] if first.log else []
        resume = f"`rankscope resume {shlex.quote(str(folder))}`"
        texts.append(
            f"If the script needs a change, run it anew with another `--out`. If not: {resume}"
            if first.cause in _OF_THE_SCRIPT
            else f"To go on: {resume}"
        )
    yield " ".join(texts)


def _urgency(info: RunInfo) -> tuple[bool, bool, int]:
    """Put first a failure, and not a run that was skipped because of it."""
    return info.state != "failed", info.cause == "pilot", info.ranks or 0


def doubts(results: Results) -> Iterator[str]:
    """Yield what limits trust, the gravest first."""
    main, runs, notes = results.main_run, results.tables["runs"], results.tables["notes"]
    is_cut = notes["code"] == "cut_short"
    yield from _warnings(notes[is_cut], len(runs))
    if main:
        checks = results.of_run("checks", main)
        if (checks["reason"] == NO_GPU_WORK).any():
            yield f"{NO_GPU_WORK} What is shown as compute is the host's time in operators."
        yield from results.about(main, _of_the_trace(results, main))
        if ((checks["cause"] == "cpu_placement") & (checks["remedy"] == USE_OWN_NODES)).any():
            yield f"Ranks had to wait for a core, which inflates times and savings. {USE_OWN_NODES}"
    yield from _of_the_timing(results)
    done = runs[(runs["state"] == "completed") & runs["reason"].notna()]
    yield from (f"{run}: {text}" for run, text in done[["run", "reason"]].to_numpy()[:_MOST_NAMED])
    is_said = notes["code"].isin(("missing_ranks", "untraced_ranks")) & (notes["run"] == main)
    yield from _warnings(notes[~is_said & ~is_cut], len(runs))


def _warnings(notes: pd.DataFrame, runs: int) -> Iterator[str]:
    warnings = notes[notes["level"] == "warning"].drop_duplicates("code")
    for note in as_rows(warnings.head(_MOST_NAMED)):
        whose = note["run"] if runs > 1 else None
        whose = PurePath(note["file"]).name if note["file"] else whose
        yield f"{whose}: {note['message']}." if whose else f"{capitalised(note['message'])}."


def _of_the_trace(results: Results, run: str) -> Iterator[str]:
    size = results.campaign.run(run).size
    for seen in as_rows(results.of_run("coverage", run)):
        if (lost := seen["lost_kernel_share"] or 0) > MOST_LOST:
            yield (
                f"the profiler lost {percent(lost)} of a rank's kernels, so the GPU did more than "
                "is shown."
            )
        elif (unexplained := seen["unexplained_share"] or 0) > MOST_UNEXPLAINED:
            is_blind = lacks_launches(results.of_run("idle", run))
            whole = "a step" if is_blind and seen["profiled_steps"] else "the trace"
            why = (
                "The trace does not show what launched its work."
                if is_blind
                else "Records were probably lost, so it may have done more than is shown."
            )
            yield (
                f"for {percent(unexplained)} of {whole} the GPU seems idle for no recorded "
                f"reason. {why}"
            )
        if (traced := seen["traced_ranks"]) < size:
            yield (
                f"only {traced:,} of {size:,} ranks left a trace. The others may be slower, and "
                "waiting for them counts as transfer."
            )
        if (steps := seen["profiled_steps"]) and steps < FEWEST_STEPS:
            yield f"the trace has only {counted(steps, 'step')}, which may not be typical."
        elif not steps and len(results.of_run("device_time", run)):
            yield "the trace marks no steps, so start-up may pass for the loop's work."


def _of_the_timing(results: Results) -> Iterator[str]:
    runs = results.tables["runs"].query("state == 'completed'")
    is_window = ~runs["run"].isin(results.tables["job_time"]["run"])
    if len(noisy := runs[is_window & (runs["step_us"] > _NOISY * runs["profiled_step_us"])]):
        yield (
            f"In {_some(noisy)}, steps were much slower without the profiler "
            "than with it, so the trace misses part of their time: repeat the run."
        )
    scaling = results.tables["scaling"]
    counted_here = scaling[scaling["basis"] != "stated"]
    for config in counted_here["config"][counted_here["efficiency"] > _TOO_GOOD].head(1):
        yield (
            f"{results.with_config('An efficiency well above 100%', config, 'in')} usually means "
            "that samples were miscounted, as when the first dimension of the input is not the "
            "batch: declare the batch size."
        )
    if (scaling["basis"] == "stated").any():
        yield "Step times are taken from the table of timings as they stand."
    if (scaling["basis"] == "warmup").any():
        yield "A script ended early, so its step time is from warm-up steps and may be high."
    elif len(unsteady := runs[runs["steady"].eq(False).fillna(False)]):
        yield f"Step time did not settle in {_some(unsteady)}: mind the intervals."
    if (overhead := runs["overhead_share"].max()) >= _HIGH_OVERHEAD:
        yield (
            f"The profiler caused up to {percent(overhead)} of a profiled step, which blurs the "
            "parts. Step times are taken without it."
        )
    windows = scaling["steps"][~scaling["run"].isin(results.tables["job_time"]["run"])]
    if windows.notna().any():
        yield (
            f"Step times rest on as few as {counted(int(windows.min()), 'step')}. "
            "Rarer pauses, such as checkpoints or validation, are not in them."
        )


def _some(runs: pd.DataFrame) -> str:
    return ", ".join(runs["run"].head(_MOST_NAMED)) + " and more" * (len(runs) > _MOST_NAMED)
