"""Tries the best chains of a store, and sets what was measured beside what was predicted."""

import importlib.util
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.model.graph import compute
from rankscope._analysis.report.fused import as_sentences
from rankscope._analysis.tables import fusion
from rankscope._analysis.tables.fusion import Candidate
from rankscope._app.console import Console, Tell
from rankscope._app.sources import open_campaign
from rankscope._base import atomic, outputs
from rankscope._base.engine import Engine
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._pipeline.trials.fusion.kernel import KernelOutcome

SCHEMA = {
    "run": TEXT,
    "chain": "int64",
    "verdict": TEXT,
    **dict.fromkeys(("predicted_speedup", "measured_speedup"), "float64"),
    **dict.fromkeys(("speedup_low", "speedup_high"), "float64"),
    "correct": "boolean",
    **dict.fromkeys(("recorded_us", "eager_us", "fused_us"), "float64"),
    **dict.fromkeys(("recorded_on", "measured_on", "pattern", "ops", "shapes"), TEXT),
    **dict.fromkeys(("evidence", "note"), TEXT),
}


def _best_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Order the chains by saving, each once: a campaign's repeats and sizes hold the same ones."""
    ranked = sorted(candidates, key=lambda candidate: -(candidate.row["saving_share"] or 0))
    first: dict[object, Candidate] = {}
    for candidate in ranked:
        first.setdefault(candidate.best.chain, candidate)
    return list(first.values())


def find_candidates(sources: Sequence[Path], engine: Engine, console: Console) -> list[Candidate]:
    """Return the chains in the sources, and say why if there are none."""
    campaign = open_campaign(sources, engine, console.warn)
    if not (found := compute(fusion.candidates, campaign, engine)):
        console.say(f"No chain to fuse was found. {fusion.why_none(campaign)}")
    return found


def try_candidates(
    candidates: Sequence[Candidate],
    *,
    top: int,
    device: str | None,
    most_bytes: float,
    out: Path | None,
    say: Tell,
) -> pd.DataFrame:
    """Try the `top` best chains. As many that cannot be rebuilt are listed, with the reason."""
    if out:
        rows_at_most = min(2 * top, len(candidates))
        outputs.check_folder(out, {f"row{n + 1}.txt": "# Eager:\n" for n in range(rows_at_most)})
    if not candidates:
        return frame(SCHEMA, [])
    if not importlib.util.find_spec("torch"):
        raise RankscopeError(
            "fusing needs PyTorch, which is not installed: pip install 'rankscope[torch]'. "
            "`rankscope table fusion` lists the chains without it."
        )
    from rankscope._pipeline.trials.fusion import kernel

    device = kernel.choose_device(device)
    rows: list[dict[str, Any]] = []
    for candidate in _best_first(candidates):
        skipped = sum(row["verdict"] == "not tried" for row in rows)
        if len(rows) - skipped == top:
            break
        announce = partial(say, f"compiling chain {candidate.row['chain']}")
        outcome = kernel.try_chain(candidate.best.chain, device, most_bytes, announce)
        if outcome.verdict == "not tried" and skipped == top:
            continue
        rows.append(_row(candidate, outcome, device, kernel.describe(device)))
        if out and outcome.source:
            out.mkdir(parents=True, exist_ok=True)
            atomic.write_bytes(out / f"row{len(rows)}.txt", outcome.source.encode())
    return frame(SCHEMA, rows)


def describe(tried: pd.DataFrame) -> str:
    """Return the table of tried chains as sentences, since it is too wide for a terminal."""
    return as_sentences(tried)


def _row(
    candidate: Candidate, outcome: "KernelOutcome", device: str, described: str
) -> dict[str, Any]:
    best, notes, timed = candidate.best, outcome.notes, outcome.comparison
    recorded_on = "CPU" if best.launches is None else "GPU"
    here = "CPU" if device == "cpu" else "GPU"
    left_ns = None if best.saving_ns is None else best.total_ns - best.saving_ns
    predicted = best.total_ns / left_ns if left_ns else None
    if timed and recorded_on != here:
        notes = (f"recorded on a {recorded_on} but timed on a {here}, whose gain differs", *notes)
    elif timed and predicted and timed.speedup.value < predicted / 2:
        notes = ("the prediction leaves out arithmetic and the call into compiled code", *notes)
    return candidate.row | {
        "verdict": outcome.verdict,
        "predicted_speedup": predicted,
        "measured_speedup": timed and timed.speedup.value,
        "speedup_low": timed and timed.speedup.low,
        "speedup_high": timed and timed.speedup.high,
        "correct": True if timed else False if outcome.verdict == "wrong" else None,
        "recorded_us": best.total_ns / best.calls / 1000,
        "eager_us": timed and timed.eager_us,
        "fused_us": timed and timed.fused_us,
        "recorded_on": recorded_on,
        "measured_on": described if timed else None,
        "note": "; ".join(notes) or None,
    }
