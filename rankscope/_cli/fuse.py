import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import say


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def fuse(
    sources: Sources,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Chains to try.")] = 3,
    device: Annotated[Device | None, typer.Option(help="Default: a GPU if there is one.")] = None,
    max_gb: Annotated[
        str, typer.Option(metavar="GB", help="Skip chains whose tensors take more.")
    ] = "2",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Keep the generated code.")
    ] = None,
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
) -> None:
    """Generate, check and time fused kernels for chains of operators.

    \b
    rankscope fuse traces/ --top 3
    """
    from rankscope._analysis.report.fused import as_sentences
    from rankscope._analysis.tables.fusion import candidates, why_none
    from rankscope._app.fuse import trials
    from rankscope._base.engine import open_engine
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._cli.quantities import amount
    from rankscope._pipeline.merge.cache import load

    most_bytes = amount("--max-gb", max_gb) * 1e9
    with open_engine(workers) as engine:
        store = load(sources, engine)
        warn_of_gaps(store)
        found = candidates(store, engine)
    if not found:
        say(f"No chain to fuse was found. {why_none(store)}")
    with redirect_stdout(sys.stderr):  # The compiler's autotuning prints.
        result = trials(
            found, top=top, device=device and device.value, most_bytes=most_bytes, out=out, say=say
        )
    if format is Format.TEXT:
        print(as_sentences(result), end="")
    else:
        show(result, format)
    if result["verdict"].isin(("failed", "wrong")).any():
        raise typer.Exit(1)
