"""The six parts of a profiled step, by run and by rank."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.model.step_parts import PARTS
from rankscope._analysis.report import charts
from rankscope._analysis.report.page import Block, Chart, Column, Grid, Paragraph, grid, leads
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration, listed, percent, with_interval

_EXPLANATION = (
    "Each instant of a step counts once, as the first of these that holds. Compute: a kernel runs "
    "(an operator, without a GPU). Wait: a collective is open and its last rank has not arrived. "
    "Transfer: a collective is open. Copy: memory is copied or set. Input: a batch is being "
    "fetched. Host: anything else, such as Python and kernel launches. A host that works "
    "while its GPU computes or waits does not show."
)
_SHARED_OUT = (
    "The step is timed without the profiler, and shared out as the profiled steps are, less what "
    "the profiler adds to the host. Those took {}, and are shown below by rank."
)
_PART_COLUMNS: dict[str, Column] = {
    "part": ("Part", str),
    "time_us": ("Mean over ranks", duration),
    "low_us": ("95% from", duration),
    "high_us": ("to", duration),
    "share": ("Share", percent),
}
_COLUMNS: dict[str, Column] = {"rank": ("Rank", str)} | {
    name: (name.removesuffix("_us").capitalize(), duration) for name in ("step_us", *PARTS)
}
PART_PHRASES = {
    "compute_us": "computing",
    "wait_us": "waiting for other ranks",
    "transfer_us": "moving data between ranks",
    "copy_us": "copying memory",
    "input_us": "fetching input",
    "host_us": "on the host",
}
_UNSPLIT = "in collectives (transfer or waiting)"
_DEVICE_PHRASES = {
    "compute_us": "computes",
    "exposed_comm_us": "only communicates",
    "exposed_memory_us": "only copies memory",
    "idle_us": "is idle",
}
_WORTH_SAYING = 0.02
_MOST_IN_THE_OVERVIEW = 6
_MOST_ROWS = 16


def draw(results: Results) -> list[Block]:
    runs = results.with_steps["run"].tolist()
    blocks: list[Block] = [Paragraph(_EXPLANATION)] if runs else []
    if len(runs) > max(len(_in_the_overview(results)), 1):
        labels = [charts.by_its_ends(results.label(run)) for run in runs]
        blocks.append(_means("The mean step of each run", results, runs, labels))
    return blocks + results.per_run(_of_run)


def overview(results: Results) -> Chart | None:
    """Chart the sizes of the main configuration, or without steps the time of its GPUs."""
    if results.main_run is None:
        return None
    if results.main_run in (runs := _in_the_overview(results)):
        kind = "step" if any(map(results.is_timed, runs)) else "profiled step"
        title = results.with_config(f"The mean {kind}", results.main_config)
        labels = [results.size(run) if len(results.tables["runs"]) > 1 else "" for run in runs]
        return _means(title, results, runs, labels)
    devices = results.of_run("device_time", results.main_run)
    if not devices["span_us"].sum() > 0:
        return None
    means = devices[list(_DEVICE_PHRASES)].mean().to_frame().T
    return Chart(
        "The time of a GPU, from its first work to its last", charts.gpu_time(means), means
    )


def sentences(results: Results, run: str) -> Iterator[str]:
    mean, devices = results.mean_step(run), results.of_run("device_time", run)
    if mean["step_us"] > 0:
        is_unsplit = results.campaign.run(run).collectives.hold_waiting
        phrases = PART_PHRASES | ({"transfer_us": _UNSPLIT} if is_unsplit else {})
        parts = [f"{share} {text}" for text, share in _shares(mean / mean["step_us"], phrases)]
        step = with_interval(duration, *mean[["step_us", "low_us", "high_us"]])
        kind = "step" if results.is_timed(run) else "profiled step"
        yield f"a {kind} takes {step}, spent {listed(parts)}."
    elif (span_us := devices["span_us"].sum()) > 0:
        shares = _shares(devices[list(_DEVICE_PHRASES)].sum() / span_us, _DEVICE_PHRASES)
        parts = [f"{text} for {share}" for text, share in shares]
        yield f"while in use, the GPU {listed(parts)} of the time."


def _shares(shares: "pd.Series[float]", phrases: dict[str, str]) -> list[tuple[str, str]]:
    ordered = shares[list(phrases)].sort_values(ascending=False)
    return [(phrases[str(k)], percent(v)) for k, v in ordered.items() if v >= _WORTH_SAYING]


def _in_the_overview(results: Results) -> list[str]:
    runs = results.with_steps
    own: list[str] = runs["run"][runs["config"] == results.main_config].tolist()
    last = own.index(results.main_run) + 1 if results.main_run in own else 0
    return own[:last][-_MOST_IN_THE_OVERVIEW:]


def _means(title: str, results: Results, runs: list[str], labels: list[str]) -> Chart:
    means = pd.DataFrame([results.mean_step(run) for run in runs], pd.Index(runs, name="run"))
    timed = list(map(results.is_timed, runs))
    if any(timed):
        labels = [text + " (profiled)" * (not own) for text, own in zip(labels, timed, strict=True)]
    unit = f"time per {'step' if any(timed) else 'profiled step'} (ms)"
    return Chart(title, charts.step_parts(means, labels, unit), means.reset_index())


def shares_of_a_gpu(devices: pd.DataFrame) -> Grid:
    """Tabulate what the first screen says of a run without steps."""
    times_us = devices[list(_DEVICE_PHRASES)].mean()
    rows = {"part": [f"it {text}" for text in _DEVICE_PHRASES.values()], "time_us": times_us}
    table = pd.DataFrame(rows | {"share": times_us / devices["span_us"].mean()})
    return grid(table.assign(low_us=None, high_us=None), _PART_COLUMNS)


def _parts(mean: "pd.Series[float]") -> Grid:
    times_us = mean[["step_us", *PARTS]]
    table = pd.DataFrame({"time_us": times_us, "share": times_us / mean["step_us"]})
    ends = {end: pd.Series({"step_us": mean[end]}) for end in ("low_us", "high_us")}
    table = table.assign(part=["whole step", *(part.removesuffix("_us") for part in PARTS)], **ends)
    return grid(table[table["time_us"] > 0], _PART_COLUMNS)


def _of_run(results: Results, run: str) -> list[Block]:
    steps = results.of_run("steps", run)
    if not len(steps):
        return []
    blocks: list[Block] = [*leads(sentences(results, run)), _parts(results.mean_step(run))]
    if results.is_timed(run):
        blocks.append(Paragraph(_SHARED_OUT.format(duration(steps["step_us"].mean()))))
    means = steps.groupby("rank")[["step_us", *PARTS]].mean()
    table = means.reset_index()
    if len(means) > 1:
        figure = charts.step_parts(means, [f"rank {rank}" for rank in means.index])
        blocks.append(Chart("The mean step of each rank", figure, table))
    if len(means) > 1 or results.is_timed(run):
        blocks.append(grid(table, _COLUMNS, _MOST_ROWS))
    return blocks
