"""What the trials are told of a finding, and what is known of the run on which it is tried."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankscope._pipeline.campaign.diagnosis import read_records
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder
from rankscope._pipeline.store.context import Context, convert_context


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    run: str
    rule: str
    cause: str
    change: str
    """The lines that the rule tells the user to write."""
    saving_share: float | None
    """The predicted saving, as a share of an unprofiled step."""
    saving_high: float | None
    window_share: float = 1
    """The part of the job that a trial sees. The savings are shares of the whole."""
    basis: str | None
    """`replay`, `estimate`, or `bound` if the saving can only be smaller."""
    facts: Mapping[str, Any]
    """The rule's own figures, such as the number of `workers` to try."""
    env: Mapping[str, str]
    """The variables with which a site's own rule is tried."""


@dataclass(frozen=True)
class Clues:
    setup: Context = field(default_factory=Context)
    """Of the lowest rank."""
    ranks_per_node: int = 1
    shares_cores: bool = False
    """Whether two ranks of a node may run on the same core."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The finding's."""


def clues_of(campaign: Path, run: RunRecord) -> Clues:
    records = read_records(ranks_folder(campaign, run.name))
    setups = [convert_context(record.context)[0] for record in records]
    cores = [
        (record.host, core)
        for record, setup in zip(records, setups, strict=True)
        for core in setup.cpu_affinity
    ]
    return Clues(
        next(iter(setups), Context()), run.ranks // run.nodes, len(set(cores)) < len(cores)
    )
