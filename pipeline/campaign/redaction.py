"""Masks likely secrets in a failure's text for the owner's terminal, which is often a job's log.

What is passed on goes through the allow-lists of `harmless` and `excerpts` instead.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise

from rankscope._pipeline.campaign import harmless

SECRET_VARIABLE = re.compile("TOKEN|SECRET|PASS|CREDENTIAL|AUTH|KEY|_PWD?$", re.IGNORECASE)

_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]+)(?=[= ]["']?([^\s"';]+))""")
_IN_URL = re.compile(r"(?<=://)([^\s/:@]*):[^\s/@]+@")
_SHORTEST = 6


def secrets_in(words: Iterable[str]) -> dict[str, str]:
    """Return the likely secrets in some words: odd ones, and values of the likes of `--token`."""
    words = list(words)
    named = [match.groups() for word in words for match in _ASSIGNED.finditer(word)]
    named += [pair for pair in pairwise(words) if re.fullmatch(r"-[\w.-]+", pair[0])]
    found = [value for name, value in named if harmless.names_a_secret(name)]
    found += [word for word in words if _is_odd(word)]
    found += [value for word in words if _is_odd(value := word.partition("=")[2])]
    return {f"secret {at + 1}": value for at, value in enumerate(dict.fromkeys(found))}


def _is_odd(word: str) -> bool:
    """Return whether a word is no path and no plain name, which most errors are about."""
    is_path = re.fullmatch(r"[~.]*/[^\s=]*", word) or harmless.value(word) != harmless.HIDDEN
    return not is_path and not all(map(harmless.is_name, word.lstrip("+").split("=")))


def masked(name: str, value: str) -> str:
    """Return the value, or a mask if it may be secret, for the name of a trial."""
    # A mask's digest keeps two values apart, and reaches no report.
    if harmless.is_value(value, name) or not (harmless.names_a_secret(name) or _is_odd(value)):
        return value
    return f"<hidden-{hashlib.sha256(value.encode()).hexdigest()[:4]}>"


def without_secrets(text: str | None, variables: Mapping[str, str]) -> str | None:
    if not text:
        return text
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        if SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST:
            text = text.replace(value, f"<{name}>")
    return _IN_URL.sub(r"\1:<password>@", text)
