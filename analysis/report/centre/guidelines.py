"""A rule as a guideline: worded for any reader, with no blank that one job's figures would fill."""

import re
from dataclasses import dataclass

from rankscope._analysis.advice.rulebook import PLACEHOLDER, Rulebook, built_in
from rankscope._analysis.core.listings import listing
from rankscope._analysis.report.centre.phrases import cause_name

_FILE = "report/centre/guidelines.yaml"


@dataclass(frozen=True)
class Guideline:
    title: str
    sign: str = ""
    """How readers can tell that it applies to them."""
    advice: str = ""
    change: str = ""
    source: str = ""

    @property
    def address(self) -> str:
        return self.source if re.fullmatch(r"https?://[^\s<>\"{}]+", self.source) else ""

    @property
    def source_name(self) -> str:
        names = (name for part, name in listing(_FILE)["sources"].items() if part in self.address)
        return str(next(names, self.source))


def guideline(cause: str, name: str | None, book: Rulebook) -> Guideline:
    """Return the site's wording, or else the general one, or else what the rule says of any job.

    Of a rule that only a user's site file has, no more than the cause is known.
    """
    if not (rule := book.get(name or "")):
        return Guideline(cause_name(cause))
    ours, general = built_in()["rules"].get(name, {}), listing(_FILE)["rules"].get(name, {})

    def worded(key: str) -> str:
        own = str(getattr(rule, key))
        is_whole = not PLACEHOLDER.search(own)
        if key in general and (own == ours.get(key, "") or not is_whole):
            return str(general[key])
        if is_whole or key == "change":
            return own * is_whole
        return " ".join(s for s in re.split(r"(?<=[.}]) ", own) if not PLACEHOLDER.search(s))

    title = worded("title") or cause_name(cause)
    return Guideline(
        title, general.get("sign", ""), worded("advice"), worded("change"), rule.source
    )
