"""Searches for the best kernels of a store's costliest products and convolutions."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.kernels.tiles import cpu, gpu
from rankscope._analysis.model.graph import compute
from rankscope._analysis.tables import fusion
from rankscope._analysis.tables.fusion import Candidate
from rankscope._app import fuse
from rankscope._app.console import Console, Tell
from rankscope._app.sources import open_campaign
from rankscope._base import atomic, outputs
from rankscope._base.aten.tiles import Bound, Cpu, Gpu, Product
from rankscope._base.engine import LocalEngine
from rankscope._base.wording import duration

if TYPE_CHECKING:
    from rankscope._pipeline.trials.fusion.search.outcome import SearchOutcome

DEFAULT_OUT = Path("rankscope_kernels")
_RIVALS = {"eager": "eager", "compiled": "torch.compile"}
SCHEMA = {
    "run": TEXT,
    "product": "int64",
    **dict.fromkeys(("verdict", "advice"), TEXT),
    **{f"{rival}_{what}": "float64" for rival in _RIVALS for what in ("speedup", "low", "high")},
    **dict.fromkeys(("kernel_us", "eager_us", "compiled_us"), "float64"),
    **dict.fromkeys(("listed", "cannot_win", "timed"), "Int64"),
    **dict.fromkeys(("recorded_us", "time_share"), "float64"),
    **dict.fromkeys(("tile", "file", "call", "recorded_on", "measured_on"), TEXT),
    **dict.fromkeys(("phase", "ops", "shapes", "place", "evidence", "note"), TEXT),
}


def find_products(
    sources: Sequence[Path], workers: int | None, console: Console
) -> list[Candidate]:
    engine = LocalEngine(workers)
    campaign = open_campaign(sources, engine, console.warn)
    if not (found := compute(fusion.products, campaign, engine)):
        reason = fusion.why_none(campaign, products=True)
        console.say(f"No product or convolution with its shapes was found. {reason}")
    return found


def bounds(product: Product, device: Cpu | Gpu) -> list[Bound]:
    return cpu.bounds(product, device) if isinstance(device, Cpu) else gpu.bounds(product, device)


def search_products(
    candidates: Sequence[Candidate],
    top: int,
    device: str | None,
    most_bytes: float,
    out: Path | None,
    say: Tell,
) -> pd.DataFrame:
    """Search the `top` costliest. As many that cannot be tried are listed, with the reason."""
    outputs.check_folder(out := out or DEFAULT_OUT, {})
    if not candidates:
        return frame(SCHEMA, [])
    device = fuse.choose_device(device)
    from rankscope._pipeline.trials.fusion.kernel import describe
    from rankscope._pipeline.trials.fusion.search import handover, outcome

    outcome.check_versions(device)
    out.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    for number, candidate in enumerate(candidates, start=1):
        skipped = sum(row["verdict"] == "not tried" for row in rows)
        if len(rows) - skipped == top:
            break
        announce = partial(say, f"searching for product {number}")
        found = outcome.try_product(candidate.best.chain, device, most_bytes, bounds, announce)
        if found.verdict == "not tried" and skipped == top:
            continue
        rows.append(_row(candidate, found, device) | {"product": number})
        if found.winner:
            path = out / f"{found.winner.name}.py"
            outputs.check_folder(out, {path.name: handover.BEGINNING})
            atomic.write_bytes(path, found.winner.text.encode())
            rows[-1] |= {"file": str(path), "measured_on": describe(device)}
    return frame(SCHEMA, rows)


def _row(candidate: Candidate, found: "SearchOutcome", device: str) -> dict[str, Any]:
    best, notes = candidate.best, found.notes
    recorded_on = "CPU" if best.launches is None else "GPU"
    row = dict.fromkeys(SCHEMA) | candidate.row
    if winner := found.winner:
        notes, standing = (*fuse.elsewhere(recorded_on, device), *notes), winner.standing
        if best.phase == "backward":
            notes += ("in the backward pass, only an autograd.Function of your own can call it",)
        row["advice"] = standing.advice
        for rival, timed in (("eager", standing.eager), ("compiled", standing.compiled)):
            row[f"{rival}_us"], row[f"{rival}_speedup"] = timed.eager_us, timed.speedup.value
            row[f"{rival}_low"], row[f"{rival}_high"] = timed.speedup.low, timed.speedup.high
        row |= {name: getattr(winner, name) for name in ("listed", "cannot_win", "timed")}
        row["kernel_us"], row["tile"] = standing.eager.fused_us, str(winner.tile)
        row["call"] = f"kernel({', '.join(winner.arguments)})"
    return row | {
        "verdict": found.verdict,
        "evidence": row["evidence"] if len(best.chain.links) > 1 else None,
        "recorded_us": best.total_ns / best.calls / 1000,
        "recorded_on": recorded_on,
        "note": "; ".join(notes) or None,
    }


def lines(row: dict[str, Any]) -> Iterator[str]:
    yield f"{row['run']}, product {row['product']}: {row['verdict']}"
    yield f"  operators  {row['ops'].replace('aten::', '')}"
    if row["shapes"]:
        yield f"  inputs     {row['shapes']}"
    if row["evidence"] and row["file"]:
        yield f"  data flow  {row['evidence']}, so compare the module's `eager` with your code"
    if row["place"]:
        yield f"  called at  {row['place']}"
    yield (
        f"  recorded   {duration(row['recorded_us'])} a call on a {row['recorded_on']}, "
        f"{row['time_share']:.1%} of the compute time"
    )
    if row["tile"]:
        yield (
            f"  tiles      {row['listed']} listed, {row['cannot_win']} cannot win, "
            f"{row['timed']} with the best bounds checked and timed"
        )
        yield f"  best       {row['tile']}"
        yield f"  measured   {duration(row['kernel_us'])} on {row['measured_on']}; results match"
        for rival, name in _RIVALS.items():
            speedup, low, high = (row[f"{rival}_{what}"] for what in ("speedup", "low", "high"))
            yield (
                f"  speed      {speedup:.2f}x (95%: {low:.2f} to {high:.2f}) that of {name}, "
                f"which takes {duration(row[f'{rival}_us'])}"
            )
        yield f"  advice     {row['advice']}"
        yield f"  code       {row['call']} in {row['file']}"
    if row["note"]:
        yield f"  note       {row['note']}"
