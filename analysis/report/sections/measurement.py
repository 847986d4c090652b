"""How far the measurement can be trusted: failures, overhead, clocks and repairs."""

from collections.abc import Iterator
from pathlib import PurePath

from rankscope._analysis.report.page import Block, Code, Column, Lead, Paragraph, grid
from rankscope._analysis.report.results import Results
from rankscope._base.wording import counted, duration, percent

_RUN_COLUMNS: dict[str, Column] = {
    "run": ("Run", str),
    "profiler": ("Profiler", str),
    "state": ("State", str),
    "cause": ("Cause", str),
    "ranks": ("Ranks", "{:,}".format),
    "traced": ("Traced", "{:,}".format),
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
    "run": ("Run", str),
    "file": ("File", lambda path: PurePath(path).name),
    "message": ("What happened", str),
}
_NOISY = 1.25
_TOO_GOOD = 1.15
_HIGH_OVERHEAD = 0.1
_CLEAN = "No file needed a repair, and no gap was found in the data."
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
    runs = results.tables["runs"].join(clocks.abs().groupby("run").max(), on="run")
    traced = results.tables["ranks"].query("events > 0")["run"].value_counts()
    runs = runs.assign(traced=runs["run"].map(traced).astype("Int64"))
    has_overhead = runs["overhead_share"].notna().any()
    remarks = {
        _OVERHEAD: has_overhead,
        _UNKNOWN_OVERHEAD: not has_overhead and results.main_run is not None,
        _CLOCKS: runs["clock_offset_us"].notna().any(),
    }
    method = " ".join(text for text, applies in remarks.items() if applies)
    texts = [*failures(results), *doubts(results)] or [_CLEAN]
    blocks: list[Block] = [*map(Lead, texts), *([Paragraph(method)] if method else [])]
    blocks.append(grid(runs, _RUN_COLUMNS, most_rows=500))
    if len(origins := runs.dropna(subset="command").drop_duplicates(list(_ORIGIN_COLUMNS))):
        blocks += [Paragraph(_ORIGIN), grid(origins, _ORIGIN_COLUMNS, most_rows=500)]
    blocks += [
        Code(run.info.last_lines, f"Last lines of {run.name}")
        for run in results.campaign.runs
        if run.info.last_lines and run.info.state != "completed"
    ]
    if len(notes := results.tables["notes"]):
        # One of each kind comes first, so that a thousand alike cannot hide another.
        order = notes.assign(nth=notes.groupby("code").cumcount() // 10)
        order = order.sort_values(["nth", "level"], ascending=[True, False], kind="stable")
        blocks.append(grid(order, _NOTE_COLUMNS, most_rows=100))
    setting = [*results.tables["ranks"]["device_name"].dropna().unique(), *results.versions()]
    return blocks + ([Paragraph(f"Measured with {', '.join(setting)}.")] if setting else [])


def failures(results: Results) -> Iterator[str]:
    runs = results.tables["runs"]
    short = runs[runs["state"] != "completed"]
    if len(short):
        states = short["cause"].fillna(short["state"])
        named = [f"{run} ({state})" for run, state in zip(short["run"], states, strict=True)]
        listed = ", ".join(named[:5]) + (" and more" if len(named) > 5 else "")
        yield f"{len(short)} of {counted(len(runs), 'run')} did not complete: {listed}."


def doubts(results: Results) -> Iterator[str]:
    runs, notes = results.tables["runs"], results.tables["notes"]
    if (overhead := runs["overhead_share"].max()) >= _HIGH_OVERHEAD:
        yield (
            f"Profiled steps took up to {percent(overhead / (1 - overhead))} longer than "
            "unprofiled ones, which inflates their parts. Scaling figures use only the latter."
        )
    scaling = results.tables["scaling"]
    if (scaling["efficiency"] > _TOO_GOOD).any():
        yield (
            "An efficiency well above 100% usually means that samples were miscounted, as when "
            "the first dimension of the input is not the batch: declare the batch size."
        )
    if (scaling["basis"] == "stated").any():
        yield "Step times are taken from the table of timings as they stand."
    windows = scaling["steps"][~scaling["run"].isin(results.tables["job_time"]["run"])]
    if windows.notna().any():
        yield (
            f"Step times rest on as few as {counted(int(windows.min()), 'step')}. "
            "Rarer pauses, such as checkpoints or validation, are not in them."
        )
    for run, message in notes[notes["code"] == "missing_ranks"][["run", "message"]].to_numpy()[:3]:
        yield f"{run}: {message}."
    is_window = ~runs["run"].isin(results.tables["job_time"]["run"])
    if len(noisy := runs[is_window & (runs["step_us"] > _NOISY * runs["profiled_step_us"])]):
        yield (
            f"In {', '.join(noisy['run'].head(3))}, steps were much slower without the profiler "
            "than with it, so step time varies a lot: repeat the run before relying on it."
        )
    if (scaling["basis"] == "warmup").any():
        yield "A script ended early, so its step time is from warm-up steps and may be high."
    elif unsteady := int(runs["steady"].eq(False).sum()):
        yield f"Step time did not settle in {counted(unsteady, 'run')}: mind the intervals."
    done = runs[(runs["state"] == "completed") & runs["reason"].notna()]
    for run, reason in list(zip(done["run"], done["reason"], strict=True))[:3]:
        yield f"{run}: {reason}"
    if warnings := int((notes["level"] == "warning").sum()):
        yield f"The data has gaps or repairs: the `notes` table has {counted(warnings, 'warning')}."
