"""Tries the best chains of a store, and sets what was measured beside what was predicted."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.model.graph import compute
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.tables import fusion
from rankscope._analysis.tables.fusion import Candidate
from rankscope._app.console import Console, Tell
from rankscope._app.sources import open_campaign
from rankscope._base import atomic, outputs
from rankscope._base.engine import LocalEngine
from rankscope._base.wording import duration, printable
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


def find_candidates(
    sources: Sequence[Path], workers: int | None, console: Console
) -> list[Candidate]:
    """Return the chains in the sources, and say why if there are none."""
    engine = LocalEngine(workers)
    campaign = open_campaign(sources, engine, console.warn)
    if not (found := compute(fusion.candidates, campaign, engine)):
        console.say(f"No chain to fuse was found. {fusion.why_none(campaign)}")
    return found


def choose_device(wanted: str | None) -> str:
    if not importlib.util.find_spec("torch"):
        raise RankscopeError(
            "fusing needs PyTorch, which is not installed: pip install 'rankscope[torch]'. "
            "`rankscope table fusion` lists the chains without it."
        )
    from rankscope._pipeline.trials.fusion import kernel

    return kernel.choose_device(wanted)


def elsewhere(recorded_on: str, device: str) -> tuple[str, ...]:
    """Return a note if the timing is from another kind of device than the trace."""
    here = "CPU" if device == "cpu" else "GPU"
    note = f"recorded on a {recorded_on} but timed on a {here}, whose gain differs"
    return () if recorded_on == here else (note,)


def try_candidates(
    candidates: Sequence[Candidate],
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
    device = choose_device(device)
    from rankscope._pipeline.trials.fusion import kernel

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


def _row(
    candidate: Candidate, outcome: "KernelOutcome", device: str, described: str
) -> dict[str, Any]:
    best, notes, timed = candidate.best, outcome.notes, outcome.comparison
    recorded_on = "CPU" if best.launches is None else "GPU"
    left_ns = None if best.saving_ns is None else best.total_ns - best.saving_ns
    predicted = best.total_ns / left_ns if left_ns else None
    if timed and (caveat := elsewhere(recorded_on, device)):
        notes = (*caveat, *notes)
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


def as_sentences(trials: pd.DataFrame, lines: Callable[[dict[str, Any]], Iterator[str]]) -> str:
    """Return the table of tried chains as sentences, since it is too wide for a terminal."""
    return "\n".join(
        "".join(
            fill(
                printable(line),
                100,
                subsequent_indent=" " * 13,
                break_long_words=False,
                break_on_hyphens=False,
            )
            + "\n"
            for line in lines(row)
        )
        for row in as_rows(trials)
    )


def lines(row: dict[str, Any]) -> Iterator[str]:
    name = f" ({row['pattern']})" if row["pattern"] else ""
    yield f"{row['run']}, chain {row['chain']}{name}: {row['verdict']}"
    yield f"  operators  {row['ops'].replace('aten::', '')}"
    if row["shapes"]:
        yield f"  inputs     {row['shapes']}"
    yield f"  data flow  {row['evidence']}"
    if row["predicted_speedup"]:
        yield (
            f"  predicted  {row['predicted_speedup']:.2f}x, from {duration(row['recorded_us'])} "
            f"a call as recorded on a {row['recorded_on']}"
        )
    if row["measured_speedup"]:
        yield (
            f"  measured   {row['measured_speedup']:.2f}x (95%: {row['speedup_low']:.2f} to "
            f"{row['speedup_high']:.2f}), {duration(row['eager_us'])} to "
            f"{duration(row['fused_us'])} on {row['measured_on']}; results match"
        )
    if row["note"]:
        yield f"  note       {row['note']}"
