"""Read what each account was granted, from a file or from its limits in Slurm."""

import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from rankscope._pipeline.accounting import dates
from rankscope._pipeline.accounting.values import Tres
from rankscope._pipeline.campaign import documents
from rankscope._pipeline.campaign.values import Amount, SettingsModel
from rankscope._pipeline.store.accounting import Grant

UNITS = ("gpu_hours", "cpu_hours", "node_hours", "charge")

_Date = Annotated[float, BeforeValidator(lambda typed: dates.moment(str(typed), datetime.now()))]


class _Entry(SettingsModel):
    gpu_hours: Amount | None = None
    cpu_hours: Amount | None = None
    node_hours: Amount | None = None
    charge: Amount | None = None
    start: _Date | None = None
    end: _Date | None = None


def read_grants(path: Path) -> dict[str, Grant]:
    document, grants = documents.read(path), {}
    places: dict[str, dict[documents.Key, str]] = defaultdict(dict)
    for key, place in document.places.items():
        places[str(key[0])][key[1:]] = place
    for account in places:
        own = documents.Document(document.name, document.values.get(account, {}), places[account])
        entry = own.validate(_Entry)
        units = [unit for unit in UNITS if getattr(entry, unit)]
        if len(units) != 1:
            raise document.mistake((account,), f"needs exactly one of {', '.join(UNITS)}.")
        if entry.end and not (entry.start and entry.start < entry.end):
            raise own.mistake(("end",), "needs a `start` that lies before it.")
        if account.lower() in grants:
            raise document.mistake((account,), "is named twice, in other letters. Keep one.")
        grants[account.lower()] = Grant(getattr(entry, units[0]), units[0], entry.start, entry.end)
    return grants


def from_limits(limits: Mapping[str, Tres]) -> dict[str, Grant]:
    """Make a grant of each account's first limit in the order billing, GPUs, CPUs, nodes."""
    grants = {}
    for account, limit in limits.items():
        minutes = {
            "node_hours": limit.nodes,
            "cpu_hours": limit.cpus,
            "gpu_hours": limit.gpus,
            "charge": limit.billing,
        }
        for unit, amount in minutes.items():
            if amount and not math.isnan(amount):
                grants[account] = Grant(amount / 60, unit, is_limit=True)
    return grants
