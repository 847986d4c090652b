"""The rules as a site has set them: those of rules.yaml, changed, and the site's own."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from rankscope._analysis.advice.checks import CAMPAIGN_CHECKS, CHECKS, modules
from rankscope._analysis.core.listings import listing

CAUSES = (
    "hang",
    "input_pipeline",
    "straggler",
    "uneven_work",
    "pipeline_imbalance",
    "pipeline_bubble",
    "communication",
    "redundant_allreduce",
    "slow_link",
    "garbage_collection",
    "checkpoint_io",
    "evaluation",
    "slowdown",
    "startup",
    "recompilation",
    "duplicate_data",
    "file_system",
    "network_fallback",
    "unused_gpus",
    "throttling",
    "host_overhead",
    "extra_work",
    "host_sync",
    "memory_copy",
    "memory_pressure",
    "cpu_placement",
    "precision",
    "fusion",
    "kernel_shape",
    "delegate_fallback",
    "poor_scaling",
)

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    least_saving: float
    cause: str = ""
    title: str = ""
    advice: str = ""
    change: str = ""
    where: str = ""
    """The setting to blame, unless the check finds a place."""
    source: str = "the site's own rule"
    enabled: bool = True
    thresholds: Mapping[str, float] = field(default_factory=dict)
    wins: Sequence[float] = ()
    """The shares of its cause's cost that the change wins: at least, likely and at most."""
    # The rest is for a site's own rules.
    table: str | None = None
    when: Sequence[str] = ()
    saving: str | None = None
    evidence: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


Rulebook = Mapping[str, Rule]


@cache
def built_in() -> dict[str, Any]:
    """Return rules.yaml, with the `RULES` that a check's module words itself."""
    listed: dict[str, Any] = listing("advice/rules.yaml")
    own = [getattr(module, "RULES", {}) for module in modules((*CHECKS, *CAMPAIGN_CHECKS))]
    return listed | {"rules": dict(ChainMap(*own, listed["rules"]))}


def rulebook(site: Mapping[str, Any]) -> Rulebook:
    """Apply a site file's `advice` to the rules, ignoring what this release does not know."""
    ours, theirs = built_in()["rules"], site.get("rules", {})
    known = {each.name for each in fields(Rule)}
    rules = {}
    for name in {**ours, **theirs}:
        base, changed = ours.get(name, {}), theirs.get(name, {})
        usual = {"least_saving": built_in()["least_saving"], "wins": built_in()["wins"]["all"]}
        settings = usual | base
        if "least_saving" in site:
            # A higher floor holds for all rules. A lower one leaves those that need more alone.
            settings["least_saving"] = max(site["least_saving"], base.get("least_saving", 0))
        settings |= changed | {"name": name}
        settings["thresholds"] = base.get("thresholds", {}) | changed.get("thresholds", {})
        rules[name] = Rule(**{key: value for key, value in settings.items() if key in known})
    return rules


def filled(wording: str, facts: Mapping[str, Any]) -> str:
    """Fill in the bare names in braces, and no more, so that no wording reaches into an object."""

    def text(match: re.Match[str]) -> str:
        value = facts.get(match[1], match[0])
        if isinstance(value, float):
            return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
        return " ".join(value) if isinstance(value, list) else str(value)

    return PLACEHOLDER.sub(text, wording).strip()
