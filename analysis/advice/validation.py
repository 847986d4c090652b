"""Finds the mistakes in a site's `advice` before any job is spent on it."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from rankscope._analysis.advice.checks.site_rules import apply
from rankscope._analysis.advice.rulebook import CAUSES, built_in, rulebook
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.tables.registry import MEASURED, table_named
from rankscope.errors import RankscopeError

_ONLY_OF_OWN_RULES = ("cause", "table", "when", "saving", "evidence", "env")
_NEEDED = ("cause", "table", "when", "title", "advice")


def validate(advice: Mapping[str, Any], site: str) -> None:
    for name, settings in advice.get("rules", {}).items():
        try:
            if name in built_in()["rules"]:
                _check_changes(settings, built_in()["rules"][name])
            else:
                _check_own(name, settings, advice)
        except ValueError as error:
            raise RankscopeError(f"site {site}: advice.rules.{name}: {error}") from error


def _check_changes(settings: Mapping[str, Any], rule: Mapping[str, Any]) -> None:
    if key := next((key for key in _ONLY_OF_OWN_RULES if key in settings), None):
        raise ValueError(f"a built-in rule takes no `{key}`. Give your own rule another name.")
    for threshold in settings.get("thresholds", {}):
        _one_of(threshold, rule.get("thresholds", {}), "threshold of this rule")


def _check_own(name: str, settings: Mapping[str, Any], advice: Mapping[str, Any]) -> None:
    if missing := [key for key in _NEEDED if not settings.get(key)]:
        meant = get_close_matches(name, built_in()["rules"], 1)
        hint = f" Did you mean the built-in rule `{meant[0]}`?" if meant else ""
        raise ValueError(f"a rule of the site's own needs {', '.join(missing)}.{hint}")
    if "thresholds" in settings:
        raise ValueError("a rule of the site's own has its thresholds in `when`.")
    _one_of(settings["cause"], CAUSES, "cause")
    _one_of(settings["table"], MEASURED, "table")
    nothing = Campaign(Path(os.devnull), [], [])
    list(apply(rulebook(advice)[name], table_named(settings["table"])(nothing)))


def _one_of(name: str, known: Iterable[str], what: str) -> None:
    if name not in (known := list(known)):
        raise ValueError(f"`{name}` is no {what}. Choose from: {', '.join(known) or 'none'}.")
