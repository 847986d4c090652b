"""How the job is divided among its ranks and nodes, and what each kind of division costs."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from rankscope._analysis.model.layout import ParallelLayout
from rankscope._analysis.model.run import Run
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import byte_size, counted, duration, percent, rounded, spans
from rankscope._pipeline.store.roles import ranks_listed
from rankscope._pipeline.store.schema import Role

_EXPLANATION = (
    "Data-parallel ranks reduce gradients, and those that shard also gather the parameters. The "
    "other roles divide one model, or one sequence. Exposed time is that in a group's collectives "
    "with no compute beside them, waiting included."
)
_DEGREES: dict[Role, str] = {
    "pipeline": "{} pipeline stages",
    "data": "{}-way data parallelism",
    "shard": "{}-way sharding",
    "context": "{}-way context parallelism",
    "expert": "{}-way expert parallelism",
    "tensor": "{}-way tensor parallelism",
}
_COLUMNS: dict[str, Column] = {
    "role": ("Role", str),
    "members": ("Ranks", charts.by_its_ends),
    "nodes": ("Nodes", str),
    "collectives": ("Collectives", rounded),
    "bytes": ("Size", byte_size),
    "exposed_us": ("Exposed", duration),
    "exposed_share": ("Share", percent),
    "basis": ("Known from", str),
}
_COLOURS = (colours.CYAN, colours.SAND, "#b8b0e0", "#c9c98a", "#dba8c1", "#a9d8cf")
"""Pale, so that labels can be read on them. They repeat, and the labels do not."""
_MOST_RANKS, _MOST_LABELLED = 128, 32
_MOST_OF_A_ROLE = 4


def draw(results: Results) -> list[Block]:
    return section("The layout", results.per_run(_of_run, "groups"), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    """Describe a job that is more than data-parallel."""
    layout = results.campaign.run(run).layout
    if set(_degrees(layout)) - {"data"}:
        yield from _described(layout, results.of_run("groups", run))


def _degrees(layout: ParallelLayout) -> dict[Role, int]:
    return {role: degree for role in _DEGREES if (degree := layout.degree(role)) > 1}


def _described(layout: ParallelLayout, groups: pd.DataFrame) -> Iterator[str]:
    parts = [_DEGREES[role].format(degree) for role, degree in _degrees(layout).items()]
    if layout.schedule and layout.degree("pipeline") > 1:
        batches = counted(layout.schedule.micro_batches, "micro-batch", "micro-batches")
        parts[0] += f" ({layout.schedule.name}, {batches})"
    if not parts:
        return
    text = f"the job has {_listed(parts)}."
    crossing = groups["role"][(groups["nodes"].fillna(1) > 1) & (groups["role"] != "unknown")]
    if len(crossing) and len(parts) > 1:
        text += f" Its {_listed(list(dict.fromkeys(crossing)))} groups cross nodes."
    yield text


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _of_run(results: Results, name: str) -> list[Block]:
    run, groups = results.campaign.run(name), results.of_run("groups", name)
    if run.size == 1 and not len(run.collectives.between_ranks):
        return []
    blocks: list[Block] = [*leads(_described(run.layout, groups))]
    if set(_degrees(run.layout)) - {"data"} or len(set(run.hosts.values())) > 1:
        blocks += _on_the_nodes(run)
    per = "a step" if run.steps.are_profiled else "the trace"
    if len(by_role := _by_role(run, groups)) > 1:
        unit = f"exposed time of a rank in {per} (ms)"
        labels = by_role["role"].tolist()
        figure = charts.plain_bars(labels, by_role["exposed_us"], colours.PARTS["transfer"], unit)
        blocks.append(Chart("Communication by role", figure, by_role))
    columns = _COLUMNS | {"collectives": (f"Collectives in {per}", rounded)}
    columns["exposed_share"] = (f"Of {per.replace('a step', 'a profiled step')}", percent)
    costliest = groups.sort_values("exposed_us", ascending=False, kind="stable")
    # The costliest of each role come first, so that no role is cut off.
    is_later = costliest.groupby("role").cumcount() >= _MOST_OF_A_ROLE
    ordered = costliest.loc[is_later.sort_values(kind="stable").index]
    return [*blocks, grid(ordered, columns, most_rows=int((~is_later).sum()))]


def _by_role(run: Run, groups: pd.DataFrame) -> pd.DataFrame:
    """Sum each role's exposed time over its traced members, and divide by all traced ranks."""
    traced = {rank.number for rank in run.traced}
    members = [len(traced.intersection(ranks_listed(text))) for text in groups["members"]]
    rows = groups.assign(exposed_us=groups["exposed_us"] * members / len(traced))
    rows = rows.dropna(subset="exposed_us").groupby("role", as_index=False)[["exposed_us"]].sum()
    return rows.sort_values("exposed_us", ascending=False)


def _places(run: Run) -> pd.DataFrame:
    """Number each rank's group in each role. For a pipeline, its stage says more."""
    layout = run.layout
    cells: list[tuple[int, str, int, str | None]] = []
    for role in _degrees(layout):
        own = [group for group in layout.groups if group.role == role and group.size]
        # Of groups that overlap, such as all replicas and those of one shard, the smaller is drawn.
        own.sort(key=lambda group: (len(group.members), min(group.members)))
        numbers: dict[int, int] = {}
        for group in own:
            if numbers.keys().isdisjoint(group.members):
                number = len(numbers) // len(group.members)
                numbers |= dict.fromkeys(group.members, number)
                text = charts.by_its_ends(",".join(spans(group.members)))
                cells += [(rank, role, number, text) for rank in group.members]
    cells += [(rank, "stage", stage, None) for rank, stage in layout.stage_of.items()]
    places = pd.DataFrame(cells, columns=["rank", "role", "number", "members"])
    return places.assign(host=places["rank"].map(run.hosts))


def _on_the_nodes(run: Run) -> Iterator[Chart]:
    """Draw a column for each rank, node by node, and a row for each role."""
    if not len(places := _places(run)):
        return
    firsts = {host: rank for rank, host in sorted(run.hosts.items(), reverse=True)}
    ranks = sorted(set(places["rank"]), key=lambda r: (firsts.get(run.hosts.get(r, ""), r), r))
    shown, roles = ranks[:_MOST_RANKS], list(dict.fromkeys(places["role"]))
    columns = {rank: at for at, rank in enumerate(shown)}
    cells = places[places["rank"].isin(columns)]
    labels = [
        f"{number}" if role == "stage" else _letters(number)
        for role, number in zip(cells["role"], cells["number"], strict=True)
    ]
    trace = {
        "type": "bar",
        "orientation": "h",
        "base": (cells["rank"].map(columns) - 0.5).tolist(),
        "x": [1] * len(cells),
        "y": cells["role"].map(roles.index).tolist(),
        "marker": {
            "color": [_COLOURS[number % len(_COLOURS)] for number in cells["number"]],
            "line": {"color": "white", "width": 1},
        },
        "text": labels if len(shown) <= _MOST_LABELLED else None,
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [
            f"rank {rank}: " + (f"stage {number}" if role == "stage" else f"{role} group {members}")
            for rank, role, number, members, _ in cells.itertuples(index=False)
        ],
        "hoverinfo": "text",
    }
    ticks = list(range(0, len(shown), -(-len(shown) // 16)))
    plain = {"showgrid": False, "zeroline": False, "fixedrange": True}
    x = charts.titled("rank", tickvals=ticks, ticktext=[str(shown[at]) for at in ticks], **plain)
    y = {"tickvals": list(range(len(roles))), "ticktext": [f"{role} " for role in roles], **plain}
    figure = charts.figure(
        [trace],
        x | {"range": [-0.55, len(shown) - 0.45]},
        y | {"range": [len(roles) - 0.4, -1.3]},
        barmode="overlay",
        height=110 + 38 * len(roles),
        **_nodes([run.hosts.get(rank) for rank in shown], len(roles)),
    )
    footnote = "In each row, ranks with the same letter form a group."
    if len(shown) > _MOST_LABELLED:
        footnote = (
            "A group has one colour in its row. Colours repeat: point at a rank for its group."
        )
    footnote += " Frames are nodes." if run.hosts else " The traces name no nodes."
    if len(shown) < len(ranks):
        footnote += f" The first {len(shown)} of {len(ranks):,} ranks are drawn; the CSV has all."
    yield Chart("Groups on the nodes", figure, places.drop(columns="members"), footnote)


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _nodes(hosts: list[str | None], rows: int) -> dict[str, list[dict[str, Any]]]:
    frames, names, longest = [], [], max(len(host or "") for host in hosts)
    for host, pairs in groupby(enumerate(hosts), key=lambda pair: pair[1]):
        columns = [at for at, _ in pairs]
        left, right = columns[0] - 0.5, columns[-1] + 0.5
        if host:
            box = {"type": "rect", "x0": left, "x1": right, "y0": -1.2, "y1": rows - 0.5}
            frames.append(box | {"line": {"color": colours.GUIDE, "width": 1.5}})
        if host and (room := 64 * len(columns) // len(hosts)) >= min(longest, 8):
            text = charts.label(host, room)
            names.append({"x": (left + right) / 2, "y": -0.82, "text": text, "showarrow": False})
    return {"shapes": frames, "annotations": names}
