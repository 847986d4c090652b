"""Why the GPU is idle, and which calls made the host wait for it."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.advice.in_use import is_native
from rankscope._analysis.advice.remedies import USE_STACKS
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.tables.idle import UNEXPLAINED, launchers
from rankscope._base.wording import duration, percent

_CAUSES = {
    "launch_bound": ("the host launching too slowly", "Larger batches, fusion or CUDA graphs."),
    "host_sync": ("synchronising calls", "Keep values on the GPU, and read them less often."),
    "pageable_copy": ("copies from pageable memory", "pin_memory=True with non_blocking=True."),
    "allocation": (
        "allocating and freeing memory",
        "Profile after a warm-up, keep shapes steady, and do not empty the cache.",
    ),
    "input_pipeline": ("waiting for input", "More DataLoader workers."),
    "garbage_collection": ("garbage collection", "Collect on all ranks in the same step."),
    "checkpoint_io": ("checkpoints", "Save in the background, or less often."),
    "host_communication": ("collectives on the host", "Use NCCL or RCCL."),
    "host_work": ("other work on the host", "Record Python stacks to see what runs."),
    "no_core": ("the host waiting for a core", "Cores that nothing else uses."),
    "queued": ("the delay from launch to start", "Fewer kernels, or fewer waits between streams."),
    "lost_records": ("records lost: may not be idle", "Profile fewer steps."),
    "unknown": ("not explained by the trace", None),
}
_WITHOUT_PYTORCH = {
    "pageable_copy": "Pinned memory, and asynchronous copies.",
    "allocation": "Allocate once, before the loop.",
    "input_pipeline": "Make the input ahead.",
    "host_work": "Sample the host to see what runs.",
}
_COLOURS = {
    "pageable_copy": colours.PARTS["copy"],
    "input_pipeline": colours.PARTS["input"],
    "host_communication": colours.PARTS["transfer"],
    "no_core": colours.STATES["waiting for a core"],
} | dict.fromkeys(UNEXPLAINED, colours.PALE)
_COLUMNS: dict[str, Column] = {
    "phrase": ("Cause", str),
    "idle_us": ("Idle, mean for a GPU", duration),
    "share": ("Of idle time", percent),
    "span_share": ("Of the trace", percent),
    "remedy": ("What helps", str),
}
_CALL_COLUMNS: dict[str, Column] = {
    "call": ("Blocking call", str),
    "operator": ("Operator", str),
    "module": ("Module", str),
    "place": ("In function", str),
    "calls": ("Calls", "{:,.0f}".format),
    "blocked_us": ("Host held up", duration),
    "idle_us": ("GPU idle", duration),
}
_DOING_COLUMNS: dict[str, Column] = {
    "doing": ("The launching thread was", str),
    "idle_us": ("GPU idle", duration),
}
_EXPLANATION = (
    "The time between a GPU's first and last work in which nothing ran on it, for up to eight "
    "ranks. A blocking call answers for the idle time that follows it, up to the lead over the GPU "
    "that it cost the host; time in collectives does not count as lead. Profiling slows the host, "
    "so an unprofiled run idles less."
)
_WORTH_SAYING = 0.1


def draw(results: Results) -> list[Block]:
    return section("Why the GPU is idle", results.per_run(_of_run, "idle"), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    causes = _by_cause(results, run)
    everything = causes["span_share"][causes["cause"] != "lost_records"].sum()
    causes = causes[~causes["cause"].isin(UNEXPLAINED)]
    if causes["span_share"].sum() >= _WORTH_SAYING:
        top, rows = causes.iloc[0], results.of_run("idle", run)
        rows = rows[rows["cause"] == top["cause"]]
        shares = rows.groupby("operator")["idle_us"].sum() / rows["idle_us"].sum()
        where = f", mostly in {shares.idxmax()}" if (shares > 0.5).any() else ""
        for doing, idle_us in launchers(rows).head(1).itertuples(index=False):
            if idle_us > rows["idle_us"].sum() / 2 and doing != "running":
                where = f", in which the launching thread is mostly {doing}"
                if top["cause"] == "no_core":  # Its phrase says the rest.
                    where = "".join(doing.partition(" behind ")[1:])
        yield (
            f"the GPU is idle for {percent(everything)} of the trace; the largest known cause, for "
            f"{percent(top['span_share'])} of the trace, is {top['phrase']}{where}."
        )


def _by_cause(results: Results, run: str) -> pd.DataFrame:
    rows, devices = results.of_run("idle", run), results.of_run("device_time", run)
    devices = devices[devices["rank"].isin(rows["rank"])]
    idle_us = rows.groupby("cause")["idle_us"].sum().sort_values(ascending=False)
    return pd.DataFrame(
        {
            "phrase": [_CAUSES[cause][0] for cause in idle_us.index],
            "idle_us": idle_us / len(devices),
            "share": idle_us / idle_us.sum(),
            "span_share": idle_us / devices["span_us"].sum(),
            "remedy": [_CAUSES[cause][1] for cause in idle_us.index],
        }
    ).reset_index()


def _by_call(rows: pd.DataFrame) -> pd.DataFrame:
    site = ["cause", "call", "operator", "module", "place"]
    sites = rows.dropna(subset="call").groupby(site, dropna=False)
    totals = sites[["calls", "blocked_us", "idle_us"]].sum().reset_index()
    return totals.sort_values("idle_us", ascending=False)


def _of_run(results: Results, run: str) -> list[Block]:
    rows = results.of_run("idle", run)
    causes, calls = _by_cause(results, run), _by_call(rows)
    if is_native(results.campaign.run(run)):
        causes["remedy"] = causes["cause"].map(_WITHOUT_PYTORCH).fillna(causes["remedy"])
    shades = [_COLOURS.get(cause, colours.PARTS["host"]) for cause in causes["cause"]]
    unit = "idle time, mean for a GPU (ms)"
    figure = charts.plain_bars(list(causes["phrase"]), causes["idle_us"], shades, unit)
    blocks: list[Block] = [*leads(sentences(results, run))]
    blocks += [Chart("Idle time by cause", figure, causes), grid(causes, _COLUMNS)]
    if len(doing := launchers(rows)):
        blocks += [
            Paragraph("What the operating system saw outside blocking calls, summed over ranks."),
            grid(doing, _DOING_COLUMNS, most_rows=10),
        ]
    if len(calls):
        hint = f" Their places are unknown. {USE_STACKS.for_run(results.campaign.run(run))}"
        hint = hint if calls["place"].isna().all() else ""
        blocks += [
            Paragraph(f"The calls that made the host wait, summed over ranks.{hint}"),
            grid(calls, _CALL_COLUMNS, most_rows=10),
        ]
    return blocks
