"""Replay's predictions against real reruns on the Slurm sandbox, and the causes that it names.

Each workload runs three times on four nodes: with a straggler, without, and with links twice as
fast. Each run predicts the next. Needs root.
"""

import sys
from pathlib import Path

from harness import scratch, verdict
from sandbox import cluster, run_campaign, sleeper

import rankscope

NODES, RATE, DOUBLED, SLOW = 4, "200mbit", "400mbit", "100mbit"
WINDOW = {"warmup": 2, "timed": 7, "profiled": 5}
LATE_RANK, SLOW_NODE = 2, 3
# The straggler of each workload, and the cause that should be named for it.
PLANTED = {
    "plain": ("--extra-work-ms=150", "host"),
    "buckets": ("--extra-work-ms=200", "host"),
    "fsdp": ("--extra-input-ms=200", "input"),
}
MOST_ERROR = 0.1


def run(out: Path, *arguments: str) -> rankscope.Profile:
    return rankscope.open(run_campaign(out, sleeper(*arguments), [NODES], window=WINDOW), workers=1)


def predicts(name: str, before: rankscope.Profile, change: str, after: rankscope.Profile) -> bool:
    predicted = before.table("what_if").set_index("change")["step_us"][change]
    was, now = (profile.table("scaling")["step_us"][0] for profile in (before, after))
    error = predicted / now - 1
    return verdict(
        f"{name}, {change}: from {was / 1000:.0f} ms, predicted {predicted / 1000:.0f}, "
        f"measured {now / 1000:.0f} ({error:+.1%})",
        abs(error) <= MOST_ERROR,
    )


def names(name: str, profile: rankscope.Profile, *expected: tuple[str, str]) -> bool:
    table = profile.table("stragglers")
    found = list(zip(table["hosts"], table["cause"], strict=True))
    return verdict(f"{name}: names {found or 'nobody'}", found == list(expected))


def main() -> int:
    results = []
    with scratch() as out, cluster(NODES) as nodes:
        for workload, (extra, cause) in PLANTED.items():
            nodes.rate(RATE)
            late = run(out / f"{workload}-late", workload, f"--slow-rank={LATE_RANK}", extra)
            healthy = run(out / workload, workload)
            nodes.rate(DOUBLED)
            doubled = run(out / f"{workload}-doubled", workload)
            results += [
                predicts(workload, late, "no_straggler", healthy),
                predicts(workload, healthy, "links_faster", doubled),
                names(f"{workload} with {extra}", late, (f"n{LATE_RANK + 1}", cause)),
                names(f"{workload} at {RATE}", healthy),
                names(f"{workload} at {DOUBLED}", doubled),
            ]
        nodes.rate(SLOW, SLOW_NODE)
        throttled = run(out / "slow-link", "plain")
        results.append(names("one slow link", throttled, (f"n{SLOW_NODE}", "slow_link")))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
