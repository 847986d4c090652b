"""The trees of each configuration and size, one for each profiler that saw it."""

import re
from typing import Any

import pandas as pd

from rankscope._analysis.kernels.drilldown.trace_tree import OTHER_THREADS, PREFIXES
from rankscope._analysis.report.charts import numbers
from rankscope._analysis.report.page import (
    Block,
    Measure,
    Outline,
    Panel,
    Paragraph,
    panels_or_blocks,
)
from rankscope._analysis.report.results import MOST_RUNS_IN_DETAIL, Results
from rankscope._analysis.report.sections.kernels import NAMESPACES, listed_names
from rankscope._analysis.tables.drilldown import alike
from rankscope._base.wording import counted, duration

_INTRODUCTION = (
    "From Python function to module, operator, runtime call and kernel. A row's time is its own "
    "(self) plus that of the rows under it. Self time above the operators is Python, or waiting. "
    "Backward work stands under the operator that caused it, in light blue. Profilers slow the "
    "host, so trust its shares more than its times."
)
_JOINED = (
    "Each tree comes from a run of its own. A column that names another profiler holds that "
    "one's time for the same function, or for the same path of modules and operators."
)
_OF_CPROFILE = (
    "cProfile records callers but no paths, so a function with several callers stands under "
    "the last one that all its calls passed through. Cumulative time includes every callee, "
    "wherever that stands."
)
_OF_THREADS = "Other threads run beside the main one, and their times are summed."
_OF_DEVICE = "Device time is that of the work launched, summed over streams."
_TITLES = {"cprofile": "cProfile", "torch": "torch.profiler", "nsys": "Nsight Systems"}
# A level of the table, its name, and what records it.
_LEVELS = (
    ("python", "Python functions", "cProfile, or torch.profiler with `with_stack`"),
    ("module", "modules", "`rankscope run` on uncompiled models, or `with_stack`"),
    ("operator", "operators", "torch.profiler"),
    ("runtime", "runtime calls", "torch.profiler, nsys or rocprofv3, on a GPU"),
    ("kernel", "kernels", "torch.profiler, nsys or rocprofv3, on a GPU"),
    ("os", "operating-system calls", "nsys"),
)
_OF_OTHERS = {
    "cprofile_us": "Host (cProfile)",
    "nsys_host_us": "Host (nsys)",
    "nsys_device_us": "Device (nsys)",
    "nsys_os_us": "In OS calls (nsys)",
}
_ALIKE = 0.02
_OUTSIDE = "Only outside the steps: the table of kernels has their times"
_PREFIX = "|".join(PREFIXES)


def draw(results: Results) -> list[Block]:
    tables = dict(list(results.tables["drilldown"].groupby("run", sort=False)))
    panels: list[Panel] = []
    for group in alike(results.campaign):
        names = [run.name for run in group]
        is_main = results.main_run in names
        first_of = {
            run.info.tools[0]: tables[run.name] for run in reversed(group) if run.name in tables
        }
        if first_of and (len(panels) < MOST_RUNS_IN_DETAIL or is_main):
            panels.append(Panel(results.label(names[0]), _of_group(results, first_of), is_main))
    return [Paragraph(_INTRODUCTION), *panels_or_blocks(panels)] if panels else []


def _of_group(results: Results, tables: dict[str, pd.DataFrame]) -> list[Block]:
    profilers = [*(name for name in _TITLES if name in tables), *sorted(tables.keys() - _TITLES)]
    blocks: list[Block] = [Paragraph(_JOINED)] if len(tables) > 1 else []
    blocks += [_outline(results, tables[profiler]) for profiler in profilers]
    seen = {level for table in tables.values() for level in table["level"].unique()}
    missing: dict[str, list[str]] = {}
    for level, name, remedy in _LEVELS:
        if level not in seen:
            missing.setdefault(remedy, []).append(name)
    if missing:
        parts = (f"{' and '.join(names)} (from {remedy})" for remedy, names in missing.items())
        blocks.append(Paragraph(f"Not in these profiles: {'; '.join(parts)}."))
    return blocks


def _outline(results: Results, table: pd.DataFrame) -> Outline:
    first = table.iloc[0]
    per = "in all" if pd.isna(first["steps"]) else "per step"
    table = _with_work_outside(results, table)
    return Outline(
        f"{_TITLES.get(first['profiler'], 'Trace')}: time {per}",
        [None if pd.isna(parent) else int(parent) for parent in table["parent"]],
        table["level"].tolist(),
        table["name"].tolist(),
        [measure for measure in _measures(table) if any(measure.values)],
        _footnote(table) + _against_the_step(results, table.iloc[0]),
        f"{NAMESPACES.pattern}|{_PREFIX}",
    )


def _with_work_outside(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    """Add the listed kernels that no step launched, without times, so that a search finds them."""
    run, known = table["run"].iloc[0], set(table["name"])
    names = [name for name in listed_names(results, run) if re.sub(_PREFIX, "", name) not in known]
    if not names or pd.isna(table["steps"].iloc[0]):
        return table
    level = "kernel" if results.campaign.run(run).has_device_work else "operator"
    rows: list[dict[str, Any]] = [{"level": "root", "name": _OUTSIDE}]
    rows += [{"level": level, "name": name, "parent": len(table)} for name in names]
    return pd.concat([table, pd.DataFrame(rows)], ignore_index=True)


def _measures(table: pd.DataFrame) -> list[Measure]:
    def barred(heading: str, column: str, whole: float) -> Measure:
        backward = table[f"backward_{column}"]
        part = numbers(backward) if backward.any() else None
        return Measure(heading, numbers(table[column]), whole=numbers([whole])[0], part=part)

    is_python = table["profiler"].iloc[0] == "cprofile"
    others = {"cprofile_us": "Cumulative"} if is_python else _OF_OTHERS
    ranks = ["" if pd.isna(rank) else f"rank {rank}" for rank in table["max_rank"]]
    return [
        Measure("Calls", numbers(table["calls"]), "count"),
        barred("Host", "host_us", table["host_us"].iloc[0]),
        Measure("Self", numbers(table["host_self_us"])),
        barred("Device", "device_us", table["device_self_us"].sum()),
        Measure("In OS calls", numbers(table["os_us"])),
        *(Measure(heading, numbers(table[column])) for column, heading in others.items()),
        Measure("Most on a rank", numbers(table["max_host_us"]), notes=ranks),
    ]


def _against_the_step(results: Results, root: "pd.Series[Any]") -> str:
    """Say why the tree's total is not the step of the other chapters, if it is not."""
    run, step_us = root["run"], results.mean_step(root["run"])["step_us"]
    if pd.isna(root["steps"]) or not abs(root["host_us"] - step_us) > _ALIKE * step_us:
        return ""
    reasons = {
        "is with the profiler": results.is_timed(run),
        "follows the host, which runs ahead of the GPU and later waits for it": (
            results.campaign.run(run).has_device_work
        ),
    }
    why = " and ".join(text for text, holds in reasons.items() if holds) or "has only those ranks"
    return f" A step takes {duration(step_us)}; this tree's total differs, since it {why}."


def _footnote(table: pd.DataFrame) -> str:
    first = table.iloc[0]
    ranks = str(first["ranks"]).replace(",", ", ")
    whose = f"rank {ranks}" if ranks.isdigit() else f"mean of ranks {ranks}"
    steps = "" if pd.isna(first["steps"]) else f", over {counted(first['steps'], 'step')}"
    notes = {
        f"Run {first['run']}, {whose}{steps}.": True,
        "The trace is very long, and only its beginning is shown.": first["cut"],
        _OF_CPROFILE: first["profiler"] == "cprofile",
        _OF_DEVICE: table["device_us"].any(),
        _OF_THREADS: (table["name"][table["level"] == "root"] == OTHER_THREADS).any(),
    }
    return " ".join(note for note, applies in notes.items() if applies)
