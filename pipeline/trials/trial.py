"""A change that is to be tried, and how several become one."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec

from rankscope._pipeline.store.schema import TrialResult


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    lines: list[str]
    """What the user writes to keep it."""
    changes: dict[str, Any] = {}
    """For `capture.trials`."""
    parameters: dict[str, str] = {}
    """Other values for the campaign's own."""
    changes_numerics: bool | None = False
    """None where only the user can know."""
    cause: str | None = None
    rule: str | None = None
    predicted_speedup: float | None = None
    basis: str | None = None
    parts: int = 1
    obstacle: str | None = None
    """Why it will not be tried."""

    @property
    def knobs(self) -> set[tuple[str, str]]:
        """The settings that the trial changes. Two trials that share one cannot be combined."""
        return {
            (name, key)
            for name, value in (self.changes | {"parameters": self.parameters}).items()
            for key in (value if isinstance(value, dict) else [""])
        }

    @property
    def variables(self) -> dict[str, str | None]:
        return dict(self.changes.get("variables", {}))

    @property
    def workers(self) -> int:
        return int(self.changes.get("loader", {}).get("num_workers", 0))

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def result(self, **outcome: Any) -> TrialResult:
        """Return the trial's result, which is untested unless `outcome` says otherwise."""
        own: dict[str, Any] = {
            "trial": self.name,
            "change": "\n".join(self.lines),
            "verdict": "untested",
            "note": self.obstacle,
        }
        shared = ("cause", "rule", "predicted_speedup", "basis", "changes_numerics", "parts")
        return TrialResult(**{name: getattr(self, name) for name in shared} | own | outcome)


def together(best_first: Iterable[Trial]) -> Trial | None:
    """Combine the best trial for each knob into one. None unless that makes two or more."""
    parts: list[Trial] = []
    for trial in best_first:
        if not any(trial.knobs & part.knobs for part in parts):
            parts.append(trial)
    if len(parts) < 2:
        return None
    changes: dict[str, Any] = {}
    for name, value in (change for part in parts for change in part.changes.items()):
        changes[name] = changes.get(name, {}) | value if isinstance(value, dict) else value
    numerics = {part.changes_numerics for part in parts}
    causes = {part.cause for part in parts}
    return Trial(
        name=" + ".join(sorted(part.name for part in parts)),
        lines=[line for part in parts for line in part.lines],
        changes=changes,
        parameters={name: value for part in parts for name, value in part.parameters.items()},
        changes_numerics=True if True in numerics else None if None in numerics else False,
        cause=causes.pop() if len(causes) == 1 else None,
        parts=len(parts),
    )
