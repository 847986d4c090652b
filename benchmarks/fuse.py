"""What `rankscope fuse` gains on this machine's CPU, where it should and where it should not."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from harness import CORPUS, rankscope, scratch


def long_chain(x: torch.Tensor) -> torch.Tensor:
    for _ in range(4):
        x = (x * 1.5 - 0.25).abs().clamp(max=4.0)
    return x


def record(function: Callable[[], object], path: Path) -> Path:
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
        for _ in range(5):
            function()
            torch.arange(2)  # ends the chain
    profile.export_chrome_trace(str(path))
    return path


def main() -> None:
    large, small, square = torch.randn(2048, 2048), torch.randn(8), torch.randn(1024, 1024)
    cases = {
        "16 operators on 2048 x 2048": (lambda: long_chain(large), "gain"),
        "2 operators on 8 numbers": (lambda: small.exp().neg(), "no gain"),
        "ReLU after a product of 1024 x 1024": (lambda: (square @ square).relu(), None),
    }
    misses = []
    with scratch() as folder:
        sources = {
            name: (record(function, folder / f"{at}.json"), expected)
            for at, (name, (function, expected)) in enumerate(cases.items())
        }
        if (qwen := CORPUS / "qwen_h100_shapes").exists():
            sources["Qwen's top chain, recorded on an H100"] = (qwen, None)
        for name, (source, expected) in sources.items():
            flags = ("--top=1", "--device=cpu", "--format=json")
            (row,) = json.loads(rankscope("fuse", source, *flags, cache=folder / "cache").output)
            print(
                f"{name}: predicted {row['predicted_speedup']:.2f}x, measured "
                f"{row['measured_speedup']:.2f}x ({row['speedup_low']:.2f} to "
                f"{row['speedup_high']:.2f}) on {row['measured_on']}: {row['verdict']}"
            )
            misses += [name] if expected not in (None, row["verdict"]) else []
    if misses:
        sys.exit(f"unexpected verdict: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
