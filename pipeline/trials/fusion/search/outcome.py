"""Carries out the search for one product, and judges what it finds."""

import importlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rankscope._base.aten.chain import OperatorChain
from rankscope._base.aten.tiles import Bound, Cpu, Gpu, Product, Tile
from rankscope._base.wording import counted, duration
from rankscope._pipeline.trials.fusion.graph import CannotRebuild, Limits, first_line
from rankscope._pipeline.trials.fusion.kernel import describe
from rankscope._pipeline.trials.fusion.search import figures, gpu_code, handover
from rankscope._pipeline.trials.fusion.search.problem import Problem, pose
from rankscope._pipeline.trials.fusion.search.race import WRONG, NoKernel, Race
from rankscope._pipeline.trials.fusion.stopwatch import PairedTimes
from rankscope.errors import RankscopeError

Bounding = Callable[[Product, Cpu | Gpu], list[Bound]]

_MOST_FLOPS = {"cpu": 1e11, "cuda": 1e13}
_CPU_TORCH = "2.13"


@dataclass(frozen=True)
class Winner:
    tile: Tile
    bound_us: float
    listed: int
    cannot_win: int
    timed: int
    eager: PairedTimes
    compiled: PairedTimes
    name: str
    arguments: list[str]
    text: str = ""
    """Of the module."""

    @property
    def verdict(self) -> str:
        """A gain must be one over both rivals."""
        verdicts = (self.eager.verdict, self.compiled.verdict)
        return next(each for each in ("no gain", "inconclusive", "gain") if each in verdicts)

    @property
    def advice(self) -> str:
        if self.verdict == "gain":
            return "use the kernel where no gradient is needed"
        if self.verdict == "inconclusive":
            return "the timings vary too much to advise the kernel: search again on an idle machine"
        rivals = {"eager PyTorch": self.eager, "torch.compile": self.compiled}
        best = min(rivals, key=lambda rival: rivals[rival].speedup.value)
        how = "faster" if (rivals[best].speedup.high or 1) < 1 else "about as fast"
        return f"do not use the kernel: {best} is {how}"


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
    winner = Winner(
        tile,
        next(bound.least_us for bound in bounds if bound.tile == tile),
        len(bounds),
        cannot_win,
        len(race.kernels),
        *race.against_rivals(tile),
        handover.name_of(problem),
        problem.names,
    )
    about = (
        f"Advice: {winner.advice}. On {describe(problem.device)}, a call took "
        f"{duration(winner.eager.fused_us)}, against {duration(winner.eager.eager_us)} in eager "
        f"PyTorch and {duration(winner.compiled.eager_us)} with torch.compile."
    ) + "".join(f" Note: {note}." for note in problem.notes)
    faults = Counter(race.dropped.values()).most_common()
    notes = (*problem.notes, *(f"{counted(n, 'tile')} dropped: {fault}" for fault, n in faults))
    return SearchOutcome(winner.verdict, notes, replace(winner, text=race.module_text(tile, about)))
