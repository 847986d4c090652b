"""`fuse --search` against timing every tile, eager PyTorch and torch.compile, on this CPU.

    python benchmarks/search.py [--compile] [NAME...]

A NAME is the start of a layer's, such as BERT. `--compile` only fills the compiler's cache, so that
a later run spends its time measuring.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from fuse import record
from harness import CORPUS, scratch, verdict
from torch import nn

from rankscope._app import search
from rankscope._base.aten.chain import OperatorChain
from rankscope._cli import terminal
from rankscope._pipeline.trials.fusion.graph import Limits
from rankscope._pipeline.trials.fusion.search import outcome
from rankscope._pipeline.trials.fusion.search.problem import pose
from rankscope._pipeline.trials.fusion.stopwatch import PairedTimes, compare, interleave

WITHIN, MOST_SHARE = 1.05, 0.25
SECOND_CHANCES = 20
"""So many of all tiles are timed again, or one noisy round would hide the best."""


def layers() -> dict[str, Callable[[], object]]:
    """The bounds were worked out on the first three, but not on the last or on the corpus's."""
    up, down, gate = nn.Linear(768, 3072), nn.Linear(3072, 768), nn.Linear(1024, 2816, bias=False)
    block = nn.Sequential(
        nn.Conv2d(128, 128, 3, padding=1, bias=False), nn.BatchNorm2d(128), nn.ReLU(inplace=True)
    ).eval()
    images = torch.randn(4, 128, 28, 28).to(memory_format=torch.channels_last)
    block.to(memory_format=torch.channels_last)
    words, tokens = torch.randn(4, 128, 768), torch.randn(1, 559, 1024)
    patches, skipped = torch.randn(1, 197, 3072), torch.randn(1, 197, 768)
    return {
        "BERT-base, linear and GELU": lambda: nn.functional.gelu(up(words)),
        "ViT-B/16, linear and residual": lambda: down(patches) + skipped,
        "ResNet-50, 3 x 3 convolution, batch norm and ReLU": lambda: block(images),
        "Qwen1.5-0.5B, linear and SiLU": lambda: nn.functional.silu(gate(tokens)),
    }


def costliest(trace: Path) -> OperatorChain:
    return search.find_products([trace], 1, terminal)[0].best.chain


def ratio(times: PairedTimes) -> str:
    return f"{times.speedup.value:.2f}x ({times.speedup.low:.2f} to {times.speedup.high:.2f})"


def measure(name: str, chain: OperatorChain) -> bool:
    with outcome.start(pose(chain, "cpu", Limits(2e9, 1e11)), search.bounds) as (race, bounds):
        tiles = [bound.tile for bound in bounds]
        if "--compile" in sys.argv:
            race.against_rivals(race.enter(list({tile[:2]: tile for tile in tiles}.values()))[0])
            return True
        found = outcome.finish(race, bounds).winner
        shortlist = set(race.kernels)
        tiles = race.enter(tiles)
        times_us = dict(zip(tiles, race.times_us(tiles, (1, 1)), strict=True))
        best = race.fastest(sorted(tiles, key=times_us.get)[:SECOND_CHANCES])
        slowdowns = [time_us / min(times_us.values()) for time_us in times_us.values()]
        # New rounds, since those that chose either of the two flatter it.
        gap = compare(*interleave([race.kernels[found.tile], race.kernels[best]], lambda: None))
    standing = found.standing
    print(
        f"{name}: timed {found.timed} of {found.listed} tiles, of which {found.cannot_win} could "
        f"not win and {len(race.dropped)} failed.\n"
        f"  pruned      {found.tile}: {standing.eager.fused_us:,.0f} us\n"
        f"  exhaustive  {best}, which was {'kept' if best in shortlist else 'pruned'}: "
        f"the pruned search's takes {ratio(gap)} as long\n"
        f"  all tiles   {sum(s <= WITHIN for s in slowdowns)} within 5% of the best, "
        f"the median takes {median(slowdowns):.2f}x, the worst {max(slowdowns):.2f}x\n"
        f"  speed       {ratio(standing.eager)} eager, {ratio(standing.compiled)} torch.compile\n"
        f"  advice      {standing.advice}",
        flush=True,
    )
    holds = gap.speedup.value <= WITHIN and found.timed <= MOST_SHARE * found.listed
    return verdict("within 5% of the best, timing at most a quarter", holds)


def main() -> None:
    with scratch() as folder, torch.no_grad():
        traces = {
            name: record(layer, folder / f"{at}.json")
            for at, (name, layer) in enumerate(layers().items())
        }
        if (resnet := CORPUS / "resnet_mi300_shapes").exists():
            traces["Corpus, the costliest convolution of its ResNet, in BF16"] = resnet
        wanted = tuple(word for word in sys.argv[1:] if word != "--compile") or ""
        results = [
            measure(n, costliest(trace)) for n, trace in traces.items() if n.startswith(wanted)
        ]
    sys.exit(not (results and all(results)))


if __name__ == "__main__":
    main()
