"""The `advice` section of a site file. What it means is in `analysis.advice`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from rankscope._pipeline.campaign.values import Line, Lines, SettingsModel, Variables


def _from_percent(typed: Any) -> Any:
    if isinstance(typed, str) and typed.strip().endswith("%"):
        try:
            return float(typed.strip()[:-1]) / 100
        except ValueError:
            return typed
    return typed


Number = Annotated[float, BeforeValidator(_from_percent), Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, BeforeValidator(_from_percent), Field(ge=0, le=1)]


class RuleSettings(SettingsModel):
    """Changes to a built-in rule, or a rule of the site's own."""

    enabled: bool | None = None
    """`false` silences it."""
    least_saving: Share | None = None
    """The share of a step from which it speaks."""
    thresholds: dict[str, Number] | None = None
    """Those of a built-in rule, by name."""
    title: Line | None = None
    """What is wrong, in a few words."""
    advice: str | None = None
    """What to do about it."""
    change: str | None = None
    """The line of code, or of the job script."""
    source: Line | None = None
    """Where to read more."""
    cause: Line | None = None
    """Of the site's own rule, as are all that follow."""
    table: Line | None = None
    """The table whose rows it looks at."""
    when: Lines | None = None
    """Conditions that one row must all meet, such as `input_us / step_us > 5%`."""
    saving: Line | None = None
    """A column, or the ratio of two, that bounds the saving."""
    evidence: str | None = None
    """With `{column}` for the values of that row."""
    env: Variables | None = None
    """Variables with which `verify` tries the change."""


class Advice(SettingsModel):
    least_saving: Share | None = None
    """The share of a step below which nothing is reported."""
    rules: dict[str, RuleSettings] = {}
    """By name."""

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def under(self, upper: Self) -> Self:
        """Return these settings with another site's laid over them, key by key."""
        return self.model_validate(_merged(self.as_data(), upper.as_data()))


def _merged(lower: Any, upper: Any) -> Any:
    if not isinstance(lower, dict) or not isinstance(upper, dict):
        return upper
    return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}
