"""The C example: its hot spot under gprof, Amdahl's prediction, and the gain measured."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from harness import scratch, verdict
from sandbox import ROOT, rankscope, rows

LEAST_SPEEDUP = 1.5
"""Of the hot spot alone."""


def self_s(hotspots: list[dict[str, Any]], version: str, function: str = "") -> float:
    """On the mean rank, in the functions whose names start so."""
    own = [row for row in hotspots if version in row["run"]]
    cost = sum(row["self_cost"] for row in own if row["function"].startswith(function))
    return cost / len({row["rank"] for row in own})


def main() -> bool:
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with scratch() as folder, contextlib.chdir(folder):
        os.environ["RANKSCOPE_CACHE"] = str(folder / "cache")
        for name in ("mlp.c", "mlp.yaml"):
            shutil.copy(ROOT / "workflows" / name, name)
        rankscope("run", "mlp.yaml", "--site=local", "--out=out")
        hotspots, scaling = (rows("table", name, "out") for name in ("hotspots", "scaling"))
    total = self_s(hotspots, "plain")
    before, after = (self_s(hotspots, version, "hidden_layer") for version in ("plain", "fast"))
    plain, fast = (
        next(row["step_us"] / 1e6 for row in scaling if version in row["run"])
        for version in ("plain", "fast")
    )
    print(f"The hot spot takes {before:.1f} of {total:.1f} s: p = {before / total:.2f}")
    print(f"No work on it can gain more than {total / (total - before):.1f}")
    print(f"The fast version takes {after:.1f} s: s = {before / after:.1f}")
    print(f"Amdahl's law predicts {total / (total - before + after):.1f}")
    print(f"Without a profiler: {plain:.1f} and {fast:.1f} s, a gain of {plain / fast:.1f}")
    return verdict(f"the hot spot gains {LEAST_SPEEDUP} times", before / after >= LEAST_SPEEDUP)


if __name__ == "__main__":
    sys.exit(not main())
