"""One module for each group of causes. Its `check` reads a `Case`, and yields its answers."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

CHECKS = (
    "duplicates",
    "compilation",
    "whole_job",
    "fabric",
    "cores",
    "loader",
    "interruptions",
    "anomaly",
    "late_ranks",
    "pipeline",
    "network",
    "accumulation",
    "communication",
    "extra_work",
    "host",
    "idle_device",
    "precision",
    "fusion",
    "copies",
    "shapes",
    "costly_parts",
    "gpus",
    "delegates",
)
"""Root causes come before their symptoms, since each check sees what the earlier ones found."""
CAMPAIGN_CHECKS = ("memory", "scaling", "startup", "site_rules")
"""The checks that come last, and also see the other runs."""


def modules(names: Iterable[str]) -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in names]
