"""`rankscope report`, cold, on the corpus's four ResNet ranks, against the release."""

import sys
from statistics import median

from harness import RESNET, rankscope, scratch, unpack_release, verdict

REPEATS = 5


def main() -> bool:
    with scratch() as folder:
        sources = {"the release": unpack_release(folder), "today": None}
        costs = {name: [] for name in sources}
        # Taking turns spreads the machine's other load over both.
        for repeat in range(REPEATS):
            for name, source in sources.items():
                own = folder / f"{name} {repeat}"
                report = ("report", RESNET, "--out", own / "report")
                costs[name].append(rankscope(*report, cache=own / "cache", source=source))
                print(f"{name}: {costs[name][-1]}")
    old_s, new_s = (median(cost.wall_s for cost in own) for own in costs.values())
    return verdict(f"at least 3 times as fast ({old_s / new_s:.1f})", old_s / new_s >= 3)


if __name__ == "__main__":
    sys.exit(not main())
