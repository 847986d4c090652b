"""Keeps tokens and passwords out of what is stored and reported."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise

SECRET_VARIABLE = re.compile("TOKEN|SECRET|PASS|CREDENTIAL|AUTH|KEY", re.IGNORECASE)

# Stricter, since a training has options such as --tokenizer and --num-passes.
_SECRET_NAME = r"[\w.-]*(?:token|secret|passw(?:or)?d|credentials?|(?:api|access|secret)[-_]?key)"
_ASSIGNED = re.compile(rf"""(?<![\w.-])({_SECRET_NAME})[= ]["']?([^\s"';]+)""", re.IGNORECASE)
_IN_URL = re.compile(r"(?<=://)([^\s/:@]*):[^\s/@]+@")
_SHORTEST = 8


def secrets_in(words: Iterable[str]) -> dict[str, str]:
    """The values after names such as `--hf-token` or `HF_TOKEN=`, in a command or in a script."""
    words = list(words)
    found = [match.groups() for word in words for match in _ASSIGNED.finditer(word)]
    found += [pair for pair in pairwise(words) if re.fullmatch(f"-{_SECRET_NAME}", pair[0], re.I)]
    return {f"secret {at + 1}": value for at, (_, value) in enumerate(found)}


def redacted(text: str, variables: Mapping[str, str]) -> str:
    for name, value in variables.items():
        if SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST:
            text = text.replace(value, f"<{name}>")
    return _IN_URL.sub(r"\1:<password>@", text)


def redacted_command(command: list[str], variables: Mapping[str, str]) -> list[str]:
    secrets = {**variables, **secrets_in(command)}
    return [redacted(word, secrets) for word in command]


def without_secrets(text: str | None, variables: Mapping[str, str]) -> str | None:
    return text and redacted(text, variables)
