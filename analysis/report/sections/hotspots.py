"""The costliest functions, from the profilers that count by function."""

import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import pandas as pd

from rankscope._analysis.core.groups import grouped
from rankscope._analysis.kernels.drilldown.call_tree import call_tree
from rankscope._analysis.model.run import Run
from rankscope._analysis.report import charts, colours, flame
from rankscope._analysis.report.page import (
    Block,
    Chart,
    Column,
    Panel,
    Paragraph,
    grid,
    leads,
    panels_or_blocks,
    section,
)
from rankscope._analysis.report.results import MOST_RUNS_IN_DETAIL, Results
from rankscope._analysis.tables.hotspots import REST
from rankscope._base.wording import counted, named_ranks, percent, shortened
from rankscope._pipeline.store.handover import Hotspots

_SEES = {
    "cprofile": "cProfile measures elapsed time in Python functions, waiting included. It slows "
    "every call, so small functions that are called often look dearer than they are.",
    "gprof": "gprof samples processor time in code built with -pg, and sees neither shared "
    "libraries nor waiting. It only guesses what a call costs, so no call tree is drawn.",
    "callgrind": "callgrind counts instructions, not time: waiting for memory, a disk or a GPU "
    "costs nothing here, and spinning for another rank does.",
    "vtune": "VTune samples processor time, summed over threads. Spinning for another rank counts.",
    "perf": "perf samples the processor, summed over threads. Spinning counts. Without privileges "
    "it sees no time in the kernel, and code without frame pointers hides its callers.",
    "nsys": "Nsight Systems samples the processor, summed over threads. Spinning counts.",
}
_NODE_WIDE = (
    "Under MPI, a summary of VTune's covers all ranks of a node and names just one of them. "
    "These costs are listed under that rank."
)
_STANDS_OUT = (
    "These cost one rank at least twice what they cost the median rank. A function that waits "
    "stands out on the ranks that are early; the cause is on the rank that they wait for."
)
_FROM_ARCS = (
    "This profiler records callers and callees, not whole stacks. Below a function with several "
    "callers, its costs are shared out in proportion: those boxes are grey, and only estimates. "
    "Within recursion, as of nested modules, they can be far off: go by the table."
)
_FUNCTION = ["function", "module", "file", "line"]
_NO_FUNCTION = re.compile(r"\[(?!Loop ).*\]|(?:func@)?0x[0-9a-f]+|\?\?\?", re.IGNORECASE)
"""What nsys, VTune and callgrind write for addresses that they cannot name."""
_OF_GPROF = re.compile(
    r"[._]*(mcount(_internal)?|moncount|gnu_mcount_nc|fentry__|profile_frequency)"
)
"""What `-pg` adds to a program to count its calls."""
_MOST_BARS, _MOST_IN_THE_OVERVIEW = 12, 5
_MOST_SENTENCES = 3
_WORTH_SAYING = 0.2
_LONGEST_NAME = 60
_LONGEST_PLACE = 24


def draw(results: Results) -> list[Block]:
    runs = _shown_runs(results)[:MOST_RUNS_IN_DETAIL]
    panels = [Panel(_title(results, run), _of_run(results, run), run is runs[0]) for run in runs]
    return section("Hot spots", [*leads(sentences(results)), *panels_or_blocks(panels)])


def overview(results: Results) -> Chart | None:
    runs = _shown_runs(results)
    return _bars(results.of_run("hotspots", runs[0].name), _MOST_IN_THE_OVERVIEW) if runs else None


def sentences(results: Results) -> Iterator[str]:
    """Name the costliest function in each profiler's largest run, and a rank that stands out."""
    by_profiler = grouped(_shown_runs(results), lambda run: run.info.profiler)
    for run, *_ in list(by_profiler.values())[:_MOST_SENTENCES]:
        table = results.of_run("hotspots", run.name)
        top, unusual = _pooled(table).iloc[0], _unusual(table)
        where = run.info.tools[-1] if len(results.campaign.runs) == 1 else _title(results, run)
        share = "" if pd.isna(top["share"]) else f", {percent(top['share'])} of the total"
        cost = flame.cost_text(top["self_cost"], top["unit"])
        mean = " on the mean rank" if table["rank"].nunique() > 1 else ""
        is_minor = results.main_run is not None and top["share"] < _WORTH_SAYING
        if top["self_cost"] > 0 and not is_minor:
            yield f"The costliest {_subject(top, where)}, with {cost}{mean}{share}."
        if table["share"][_is_gprofs(table)].sum() >= _WORTH_SAYING * table["rank"].nunique():
            yield (
                "The counting of calls, in functions such as mcount, is the profiler's own work. "
                "It goes when the program is built without `-pg`."
            )
        if len(unusual) and not any(note.code == "assumed_ranks" for note in run.info.notes):
            row = unusual.iloc[0]
            own, usual = (
                flame.cost_text(row[c], row["unit"]) for c in ("self_cost", "median_cost")
            )
            yield f"On rank {row['rank']}, {_short(row)} costs {own}, against {usual} as a rule."


def greatest_gain(results: Results) -> Iterator[str]:
    """Give Amdahl's bound for the costliest function, which under MPI may only be waiting."""
    for run in _shown_runs(results)[:1]:
        pooled = _pooled(results.of_run("hotspots", run.name))
        top = pooled.iloc[_is_gprofs(pooled).argmin()]
        is_named = not (
            _NO_FUNCTION.fullmatch(name := top["function"]) or _OF_GPROF.fullmatch(name)
        )
        if top["share"] >= _WORTH_SAYING and is_named:
            yield (
                f"Start with {_short(top)}, unless it only waits. Making it faster saves at most "
                f"{percent(top['share'])} of what the profiler counted."
            )


def _is_gprofs(table: pd.DataFrame) -> "pd.Series[bool]":
    return table["function"].map(lambda name: bool(_OF_GPROF.fullmatch(name)))


def _subject(row: "pd.Series[Any]", where: str) -> str:
    if _NO_FUNCTION.fullmatch(row["function"]) is None:
        return f"function ({where}) is {_short(row)}"
    place = "" if pd.isna(row["module"]) or row["module"][:1] == "[" else f", in {row['module']}"
    return f"code ({where}) has no symbols{place}"


def _short(row: "pd.Series[Any]") -> str:
    return shortened(flame.plain_name(row["function"]), _LONGEST_NAME)


def _shown_runs(results: Results) -> list[Run]:
    """Choose a run of each configuration, size and profiler. Completed and large ones are first."""
    table = results.tables["hotspots"]
    ranks = table.groupby("run")["rank"].nunique().to_dict()
    runs = [run for run in results.campaign.runs if run.name in ranks]
    runs.sort(key=lambda run: (run.info.state != "completed", -ranks[run.name]))
    alike = grouped(runs, attrgetter("info.config", "info.ranks", "info.nodes", "info.profiler"))
    return [first for first, *_ in alike.values()]


def _title(results: Results, run: Run) -> str:
    label, profiler = results.label(run.name), run.info.profiler
    return label if profiler in label else f"{profiler}, {label}"


def _pooled(table: pd.DataFrame) -> pd.DataFrame:
    """Return each function's mean over the ranks, the costliest first."""
    ranks, rows = table["rank"].nunique(), table[table["function"] != REST]
    groups = rows.groupby(_FUNCTION, dropna=False, sort=False)
    means = groups[["self_cost", "inclusive_cost", "calls"]].sum(min_count=1) / ranks
    spread = groups[["unit", "min_cost", "median_cost", "max_cost", "max_rank"]].first()
    pooled = pd.concat([means, spread], axis="columns").reset_index()
    totals = (table["self_cost"] / table["share"]).groupby(table["rank"]).max()
    pooled["share"] = pooled["self_cost"] / totals.mean(skipna=False)
    return pooled.sort_values("self_cost", ascending=False, kind="stable")


def _unusual(table: pd.DataFrame) -> pd.DataFrame:
    """Return the functions that stand out on a rank, extra work before waiting.

    The median rank tells them apart: it waits a little, but does none of the extra work.
    """
    rows = table[table["stands_out"].fillna(False) & (table["function"] != REST)]
    excess = rows["self_cost"] - rows["median_cost"]
    rows = rows.assign(is_new=rows["median_cost"] == 0, excess=excess)
    return rows.sort_values(["is_new", "excess"], ascending=False, kind="stable")


def _with_places(table: pd.DataFrame) -> pd.DataFrame:
    def place(module: Any, file: Any, line: Any) -> str | None:
        if not isinstance(path := module if pd.isna(file) else file, str):
            return None
        name = flame.file_name(path) + ("" if pd.isna(line) else f":{line:.0f}")
        return name if len(name) <= _LONGEST_PLACE else "…" + name[1 - _LONGEST_PLACE :]

    places = map(place, table["module"], table["file"], table["line"])
    return table.assign(place=pd.Series(list(places), table.index, object))


def _of_run(results: Results, run: Run) -> list[Block]:
    table = results.of_run("hotspots", run.name)
    pooled, unusual, unit = _pooled(table), _unusual(table), str(table["unit"].iloc[0])
    ranks = sorted(set(table["rank"]))

    def cost(value: float) -> str:
        return flame.cost_text(value, unit).removesuffix(" instructions")

    remarks = [_SEES.get(run.info.tools[-1], ""), "Self cost leaves out what a function calls."]
    remarks += [f"Figures are means over {named_ranks(ranks)}."] if len(ranks) > 1 else []
    remarks += [_NODE_WIDE] if (table["scope"] == "node").any() else []
    blocks: list[Block] = [Paragraph(" ".join(remarks).strip())]
    blocks += filter(None, [_bars(table, _MOST_BARS)])
    names: dict[str, Column] = {"function": ("Name", flame.plain_name), "place": ("Where", str)}
    columns: dict[str, Column] = {
        "self_cost": ("Self", cost),
        "share": ("Share", percent),
        "inclusive_cost": ("With callees", cost),
        "calls": ("Calls", "{:,.0f}".format),
        "highest": ("Highest (rank)", str),
    }
    pooled = pooled.assign(highest=None)
    if len(ranks) > 1:
        pooled["highest"] = [
            None if pd.isna(rank) else f"{cost(highest)} ({rank})"
            for highest, rank in zip(pooled["max_cost"], pooled["max_rank"], strict=True)
        ]
    blocks.append(grid(_with_places(pooled), names | columns))
    if len(unusual):
        own: dict[str, Column] = {
            "rank": ("Rank", str),
            **{name: columns[name] for name in ("self_cost", "share")},
            "median_cost": ("On the median rank", cost),
        }
        blocks += [Paragraph(_STANDS_OUT), grid(_with_places(unusual), names | own, 10)]
    busiest = ranks[int(table.groupby("rank")["self_cost"].sum().argmax())]
    number = int(unusual["rank"].iloc[0] if len(unusual) else busiest)
    which = f" on rank {number}" if len(ranks) > 1 else ""
    return blocks + _flame(results.hotspots(run.name, number), which)


def _bars(table: pd.DataFrame, most: int) -> Chart | None:
    pooled, unit, ranks = _pooled(table), str(table["unit"].iloc[0]), table["rank"].nunique()
    if not len(top := pooled[pooled["self_cost"] > 0].head(most)):
        return None
    bar = {
        "name": f"mean of {counted(ranks, 'rank')}" if ranks > 1 else "self cost",
        "x": charts.numbers(top["self_cost"]),
        "marker": {"color": colours.INDIGO},
        "customdata": list(map(charts.hover, top["function"])),
        "hovertemplate": "%{customdata}<br>%{x:.4g}<extra></extra>",
    }
    ends = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": charts.numbers(top[column]),
            "marker": {"color": colour, "size": 9, "symbol": "diamond"},
            "hovertemplate": "%{x:.4g}",
        }
        for name, column, colour in (
            ("lowest rank", "min_cost", colours.CYAN),
            ("highest rank", "max_cost", colours.OLIVE),
        )
        if ranks > 1
    ]
    labels = list(map(flame.plain_name, top["function"]))
    figure = charts.bars(labels, [bar, *ends], f"self cost ({charts.label(unit)})")
    figure["layout"]["showlegend"] = ranks > 1
    return Chart("The costliest functions", figure, top)


def _flame(found: Hotspots | None, which: str) -> list[Block]:
    if found is None or not found.functions["self_cost"].sum() > 0:
        return []
    if frames := call_tree(found):
        chart = flame.by_caller(f"Who calls whom{which} (click to zoom)", found, frames)
        has_estimates = any(frame.is_estimate for frame in frames)
        return [chart, Paragraph(_FROM_ARCS)] if has_estimates else [chart]
    if len(set(found.functions["module"])) > 1:
        return [flame.by_module(f"Functions by module{which} (no calls are known)", found)]
    return []
