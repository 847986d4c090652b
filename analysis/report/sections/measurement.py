from collections.abc import Iterator
from pathlib import PurePath

import msgspec

from rankscope._analysis.report.page import Block, Column, Output, Paragraph, Section, grid
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration, percent

_RUN_COLUMNS: dict[str, Column] = {
    "run": ("Run", str),
    "profiler": ("Profiler", str),
    "state": ("State", str),
    "cause": ("Cause", str),
    "ranks": ("Ranks", "{:,}".format),
    "job_id": ("Job", str),
    "step_source": ("Steps from", str),
    "overhead_share": ("Profiler overhead", percent),
    "clock_offset_us": ("Largest clock offset", duration),
    "clock_error_us": ("Clock error", duration),
    "reason": ("Remark", str),
}
_NOTE_COLUMNS: dict[str, Column] = {
    "level": ("Level", str),
    "run": ("Run", str),
    "file": ("File", lambda path: PurePath(path).name),
    "message": ("What happened", str),
}
_EXPLANATION = (
    "Profiler overhead is the share of a profiled step that the profiler added. Clock offsets "
    "between hosts are corrected, to within the clock error."
)


def measurement(results: Results) -> Section:
    clocks = results.tables["ranks"].set_index("run")[["clock_offset_us", "clock_error_us"]]
    runs = results.tables["runs"].join(clocks.abs().groupby("run").max(), on="run")
    is_timed = runs[["overhead_share", "clock_offset_us"]].notna().any(axis=None)
    blocks: list[Block] = [Paragraph(_EXPLANATION)] if is_timed else []
    blocks.append(grid(runs, _RUN_COLUMNS, most_rows=500))
    blocks += [
        Output(f"Last lines of {run.info.name}", run.info.last_lines)
        for run in results.store.runs
        if run.info.last_lines and run.info.state != "completed"
    ]
    if len(notes := results.tables["notes"]):
        # One of each kind comes first, so that a thousand alike cannot hide another.
        order = notes.assign(nth=notes.groupby("code").cumcount() // 10)
        order = order.sort_values(["nth", "level"], ascending=[True, False], kind="stable")
        blocks.append(grid(order, _NOTE_COLUMNS, most_rows=100))
    return Section("Measurement", [*blocks, *_setting(results)])


def _setting(results: Results) -> Iterator[Paragraph]:
    """The command is left out: reports get passed around, and commands can hold tokens."""
    facts = list(results.tables["ranks"]["device_name"].dropna().unique())
    for run in results.store.runs:
        parts = (part for rank in run.ranks()[:1] for part in rank.infos())
        for capture in filter(None, (part.header.capture for part in parts)):
            versions = msgspec.json.decode(capture.context).get("versions")
            if isinstance(versions, dict):
                facts += [f"{name} {number}" for name, number in versions.items()]
    if facts:
        yield Paragraph(f"Measured with {', '.join(dict.fromkeys(facts))}.")
