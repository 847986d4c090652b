"""The outcome of `rankscope fuse` for a terminal, where its table would be too wide."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import pandas as pd

from rankscope._analysis.report.formats import as_rows
from rankscope._base.wording import duration, printable


def as_sentences(trials: pd.DataFrame) -> str:
    return "\n".join(
        "".join(
            fill(printable(line), 100, subsequent_indent=" " * 13) + "\n" for line in _lines(row)
        )
        for row in as_rows(trials)
    )


def _lines(row: dict[str, Any]) -> Iterator[str]:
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
