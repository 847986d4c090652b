import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli import terminal
from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Sources, Workers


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
    from rankscope._app.fuse import describe, find_candidates, try_candidates
    from rankscope._base.engine import open_engine
    from rankscope._cli.quantities import amount

    most_bytes = amount("--max-gb", max_gb) * 1e9
    with open_engine(workers) as engine:
        found = find_candidates(sources, engine, terminal)
    with redirect_stdout(sys.stderr):  # The compiler's autotuning prints.
        result = try_candidates(
            found,
            top=top,
            device=device and device.value,
            most_bytes=most_bytes,
            out=out,
            say=terminal.say,
        )
    if format is Format.TEXT:
        print(describe(result), end="")
    else:
        show(result, format)
    if result["verdict"].isin(("failed", "wrong")).any():
        raise typer.Exit(1)
