"""What `verify` measured, for the page and for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import (
    Block,
    Code,
    Column,
    Lead,
    Paragraph,
    grid,
    leads,
    section,
)
from rankscope._analysis.report.results import Results
from rankscope._base.snippets import with_imports
from rankscope._base.wording import capitalised, duration, listed, percent, printable, spaced

_EXPLANATION = (
    "Each change was applied from outside the script, in runs that alternated with the unchanged "
    "script on the same nodes. A speed-up is confirmed if all of its 95% interval lies above 1.02."
)
_COLUMNS: dict[str, Column] = {
    "trial": ("Trial", str),
    "verdict": ("Verdict", spaced),
    "predicted": ("Predicted", str),
    "measured": ("Measured", str),
    "interval": ("95% interval", str),
    "saved": ("Saves", percent),
    "baseline_step_us": ("Step before", duration),
    "trial_step_us": ("after", duration),
    "change": ("Change", lambda text: text.replace("\n", "; ")),
}
_MOST_ROWS = 50
_SAME_RATIO = 0.005
_NUMERICS = "This changes numerics: check that the model still converges."
_NOTHING = "No change was confirmed, so there is nothing to keep."
_UNDECIDED = "More --repeats narrow an interval, and --only limits them to the trials named."
_TIMES = "\N{MULTIPLICATION SIGN}"

_Row = dict[str, Any]


def draw(results: Results) -> list[Block]:
    table = results.tables["trials"]
    blocks: list[Block] = [Paragraph(_EXPLANATION)] if table["repeats"].any() else []
    for run, own in table.groupby("run", sort=False):
        rows = as_rows(own)
        if best := next((row for row in rows if row["keep"]), None):
            title = f"Keep this. {capitalised(_gain(results.label(str(run)), best))}"
            blocks += [Code(with_imports(best["change"]), title), *leads(_ties(best, rows))]
        else:
            blocks.append(Lead(f"{capitalised(results.label(str(run)))}: {_NOTHING.lower()}"))
        texts: _Row = {
            "predicted": [_predicted(row, _TIMES) for row in rows],
            "measured": [_measured(row, _TIMES) for row in rows],
            "interval": list(map(_interval, rows)),
            "saved": pd.Series(list(map(saved_share, rows)), own.index, float),
        }
        blocks.append(grid(own.assign(**texts), _COLUMNS, _MOST_ROWS))
        remarks = ((row["trial"], _remark(row)) for row in rows[:_MOST_ROWS])
        blocks += [Paragraph(f"{trial}: {remark}") for trial, remark in remarks if remark]
    return section("Advice, tried", blocks)


def sentences(results: Results) -> Iterator[str]:
    for row in as_rows(results.tables["trials"]):
        if row["keep"]:
            yield " ".join(in_brief(results, row))


def kept(results: Results) -> _Row | None:
    """Return the trial to keep, if possible one on the main run."""
    rows = [row for row in as_rows(results.tables["trials"]) if row["keep"]]
    return min(rows, key=lambda row: row["run"] != results.main_run, default=None)


def in_brief(results: Results, row: _Row) -> Iterator[str]:
    text = f"Keep what the trial `{row['trial']}` changed: {_gain(results.label(row['run']), row)}"
    predicted = _predicted(row, " times")
    yield text + (f" It was predicted to be {predicted} as fast." if predicted else "")
    yield from _ties(row, as_rows(results.of_run("trials", row["run"])))


def saved_share(row: _Row) -> float | None:
    return 1 - 1 / row["measured_speedup"] if row["verdict"] == "confirmed" else None


def _ties(best: _Row, rows: list[_Row]) -> Iterator[str]:
    """Name the other confirmed trials whose intervals reach into that of the best."""
    rivals = [
        f"`{row['trial']}`"
        for row in rows
        if row["verdict"] == "confirmed" and row["trial"] != best["trial"] and _overlap(row, best)
    ]
    if rivals:
        yield f"Its gain cannot be told apart from that of {listed(rivals)}: keep the simpler."


def _overlap(*rows: _Row) -> bool:
    lows, highs = ([row[end] for row in rows] for end in ("speedup_low", "speedup_high"))
    return None not in lows and max(lows) <= min(highs)


def as_sentences(table: pd.DataFrame) -> str:
    """Describe the trials for a terminal, where their table would be too wide."""
    lines = []
    for run, own in table.groupby("run", sort=False):
        rows = as_rows(own)
        lines.append(f"On {run}:")
        for row in rows:
            lines.append(f"  {row['verdict']:<13}{row['trial']}{_figures(row)}")
            details = row["change"].split("\n") if row["verdict"] == "untested" else []
            lines += [f"{'':<15}{text}" for text in (*details, _remark(row)) if text]
        if any(row["verdict"] == "inconclusive" and row["speedup_low"] for row in rows):
            lines.append(_UNDECIDED)
        for row in (best := [row for row in rows if row["keep"]]):
            lines.append(f"Keep this. {capitalised(_gain(str(run), row))}")
            lines += [f"    {line}" for line in with_imports(row["change"]).split("\n")]
            lines += _ties(row, rows)
        lines += [] if best else [_NOTHING]
    return "".join(printable(line) + "\n" for line in lines)


def _gain(run: str, row: _Row) -> str:
    speedup, before, after = row["measured_speedup"], row["baseline_step_us"], row["trial_step_us"]
    text = f"on {run}, training is {speedup:.2f} times as fast"
    text += f" ({ends})" if (ends := _interval(row)) else ""
    # With another batch, a step does another amount of work.
    if math.isclose(before / after, speedup, rel_tol=_SAME_RATIO):
        text += f", and in the trial a step went from {duration(before)} to {duration(after)}"
    return f"{text}.{f' {_NUMERICS}' if row['changes_numerics'] else ''}"


def _figures(row: _Row) -> str:
    figures = []
    if measured := _measured(row, "x"):
        interval = f" (95%: {text})" if (text := _interval(row)) else ""
        figures.append(measured + interval)
    if predicted := _predicted(row, "x"):
        figures.append(f"predicted {predicted}")
    return f": {', '.join(figures)}" if figures else ""


def _measured(row: _Row, times: str) -> str | None:
    return f"{row['measured_speedup']:.2f}{times}" if row["measured_speedup"] else None


def _predicted(row: _Row, times: str) -> str | None:
    bound = "at most " if row["basis"] == "bound" else ""
    return f"{bound}{row['predicted_speedup']:.2f}{times}" if row["predicted_speedup"] else None


def _interval(row: _Row) -> str | None:
    return f"{row['speedup_low']:.2f} to {row['speedup_high']:.2f}" if row["speedup_low"] else None


def _remark(row: _Row) -> str | None:
    is_said = "changes numerics" in (row["note"] or "")
    label = "It changes numerics." if row["changes_numerics"] and not is_said else None
    return " ".join(filter(None, (label, row["note"]))) or None
