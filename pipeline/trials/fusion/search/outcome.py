"""Carries out the search for one product, and judges what it finds."""

import importlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from rankscope._base.aten.chain import OperatorChain
from rankscope._base.aten.tiles import Bound, Cpu, Gpu, Product, Tile
from rankscope._base.wording import counted, duration
from rankscope._pipeline.trials.fusion.graph import CannotRebuild, Limits, first_line
from rankscope._pipeline.trials.fusion.kernel import describe
from rankscope._pipeline.trials.fusion.search import figures, gpu_code, handover
from rankscope._pipeline.trials.fusion.search.problem import Problem, pose
from rankscope._pipeline.trials.fusion.search.race import WRONG, NoKernel, Race, Standing
from rankscope.errors import RankscopeError

Bounding = Callable[[Product, Cpu | Gpu], list[Bound]]

_MOST_FLOPS = {"cpu": 1e11, "cuda": 1e13}
_CPU_TORCH = "2.13"


@dataclass(frozen=True)
class Winner:
    tile: Tile
    listed: int
    cannot_win: int
    timed: int
    standing: Standing
    name: str
    arguments: list[str]
    text: str
    """Of the module."""


@dataclass(frozen=True)
class SearchOutcome:
    verdict: str
    notes: tuple[str, ...]
    winner: Winner | None = None


def check_versions(device: str) -> None:
    if device == "cpu" and not torch.__version__.startswith(f"{_CPU_TORCH}."):
        raise RankscopeError(
            f"On a CPU, --search builds on the templates of PyTorch {_CPU_TORCH}, and this is "
            f"{torch.__version__}. `rankscope fuse` works without it."
        )


@contextmanager
def start(problem: Problem, bounding: Bounding) -> Iterator[tuple[Race, list[Bound]]]:
    """List and bound the tiles for the problem's device."""
    on_cpu = problem.device == "cpu"
    # Importing the CPU's generator changes Inductor, and needs a recent one.
    generator = importlib.import_module(f"{__package__}.cpu_code") if on_cpu else gpu_code
    product = generator.product_of(problem)
    device = figures.of_cpu(product) if on_cpu else figures.of_gpu(problem, product)
    with tempfile.TemporaryDirectory(prefix="rankscope-search-") as folder:
        yield Race(problem, generator, product, Path(folder)), bounding(product, device)


def try_product(
    chain: OperatorChain,
    device: str,
    most_bytes: float,
    bounding: Bounding,
    announce: Callable[[], None],
) -> SearchOutcome:
    try:
        with torch.no_grad():
            problem = pose(chain, device, Limits(most_bytes, _MOST_FLOPS[device]))
            with start(problem, bounding) as (race, bounds):
                announce()
                return finish(race, bounds)
    except CannotRebuild as reason:
        return SearchOutcome("not tried", (str(reason),))
    except NoKernel as reason:
        return SearchOutcome(
            "wrong" if str(reason) == WRONG else "failed", (f"no tile works: {reason}",)
        )
    except Exception as error:  # Compilers fail in many ways, and the next product may work.
        return SearchOutcome("failed", (f"the search failed: {first_line(error)}",))


def finish(race: Race, bounds: list[Bound]) -> SearchOutcome:
    shortlist, cannot_win = race.shortlist(bounds)
    tile, problem = race.fastest(shortlist), race.problem
    standing = race.against_rivals(tile)
    about = (
        f"Advice: {standing.advice}. On {describe(problem.device)}, a call took "
        f"{duration(standing.eager.fused_us)}, against {duration(standing.eager.eager_us)} in "
        f"eager PyTorch and {duration(standing.compiled.eager_us)} with torch.compile."
    ) + "".join(f" Note: {note}." for note in problem.notes)
    winner = Winner(
        tile,
        listed=len(bounds),
        cannot_win=cannot_win,
        timed=len(race.kernels),
        standing=standing,
        name=handover.name_of(problem),
        arguments=problem.names,
        text=race.module_text(tile, about),
    )
    faults = Counter(race.dropped.values()).most_common()
    notes = (*problem.notes, *(f"{counted(n, 'tile')} dropped: {fault}" for fault, n in faults))
    return SearchOutcome(standing.verdict, notes, winner)
