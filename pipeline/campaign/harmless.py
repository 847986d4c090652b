"""The allow-list for what a user has typed: only this may go into a report, a store or a name.

Nothing here asks whether a text looks secret, but for one extra check of an option's name. A value
is shown only if it is a short number or is made of words from `harmless.yaml`.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

import yaml

from rankscope._pipeline.capture import context, provenance

HIDDEN = "***"

_NUMBER = re.compile(r"[+-]?(\d{1,13}|\d{0,7}\.\d{1,10})(e[+-]?\d{1,2})?", re.IGNORECASE)
_MOST_DIGITS = 7
_MOST_FREE_CHARACTERS = 7
"""Digits and stray letters among known words, as the 16 and the b of `vit_b_16`."""
_SEPARATORS = re.compile(r"[-_.,:/+^\[\]]*")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_NAME_PART = re.compile(r"[a-z]{1,20}\d{0,3}[a-z]?|[A-Z]{1,20}\d{0,3}[A-Z]?|\d{1,3}[a-zA-Z]?")
_OF_A_SECRET = re.compile(
    r"secret|passw(or)?d|passphrase|passcode|credential|api.?key"
    r"|(token|pass|pwd?|creds|auth|authorization|key|sig|signature|cookie|jwt|salt"
    r"|(?<![a-z])(pin|otp|pat))[-_]?(\d|value)?$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"((?:--?|\+{1,2}|~)?)([\w./@-]+)=([^=].*|)", re.DOTALL)
_PROGRAM = re.compile(r"[\w.+-]{1,64}")


@functools.cache
def _words() -> frozenset[str]:
    groups = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return frozenset(" ".join(groups.values()).split())


def names_a_secret(name: str) -> bool:
    return _OF_A_SECRET.search(name) is not None


def is_value(value: str, name: str = "") -> bool:
    """Return whether the value of the option, parameter or variable `name` may be shown."""
    if names_a_secret(name):
        return False
    if all(map(_is_number, value.split(","))) or context.allowed_environment({name: value}):
        return len(value) <= 100
    if len(value) > 64 or not _SEPARATORS.fullmatch(_PIECE.sub("", value)):
        return False
    # As a whole too, for `ResNet` and `AdamW`.
    unknown = re.sub("[A-Za-z]+", lambda word: word[0] * (word[0].lower() not in _words()), value)
    free = [piece for piece in _PIECE.findall(unknown) if piece.lower() not in _words()]
    letters = [piece for piece in free if piece.isalpha()]
    few = sum(map(len, free)) <= _MOST_FREE_CHARACTERS and sum(map(len, letters)) <= 2
    short = all(len(piece) <= (1 if piece.isalpha() else 4) or piece == value for piece in free)
    return few and short


def _is_number(text: str) -> bool:
    if not (found := _NUMBER.fullmatch(text)):
        return False
    digits = found[1].replace(".", "").strip("0")
    return len(digits) <= _MOST_DIGITS or (text.isdecimal() and int(text) % 1024 == 0)


def is_name(text: str) -> bool:
    """Return whether the text is like a programmer's name: short words in one case."""
    parts = [part for part in re.split(r"[-_./@]", text) if part]
    return len(text) <= 64 and all(_NAME_PART.fullmatch(part) or is_value(part) for part in parts)


def file_name(path: str) -> str:
    """Return the last part of a path, if it is a script, a file of settings or a harmless value."""
    name = PurePath(path).name
    is_script = name.endswith(provenance.SCRIPTS) and _PROGRAM.fullmatch(name)
    is_settings = name.endswith(provenance.SETTINGS) and is_name(name)
    return name if is_script or is_settings or (name and is_value(name)) else HIDDEN


def value(text: str, name: str = "") -> str:
    if is_value(text, name):
        return text
    is_a_path = re.fullmatch(r"[\w./~+-]+", text) and not names_a_secret(name)
    return file_name(text) if is_a_path and PurePath(text).suffix else HIDDEN


def option(word: str) -> str | None:
    """Return the word if it is the name of an option. `-pSECRET` has its value joined to it."""
    if re.fullmatch(r"-[A-Za-z]{1,2}|--", word) or (word.startswith("--") and is_name(word)):
        return word
    return word if re.match("-[A-Za-z]", word) and is_value(word) else None


def command(words: list[str]) -> list[str]:
    return [_word(word, words[at - 1] if at else None) for at, word in enumerate(words)]


def _word(word: str, before: str | None) -> str:
    owner = before if before and before.startswith("-") and "=" not in before else ""
    if names_a_secret(owner) and not word.startswith("--"):
        return HIDDEN
    if (assigned := _ASSIGNMENT.fullmatch(word)) and assigned[3] and is_name(assigned[2]):
        name = assigned[1] + assigned[2]
        if assigned[1] != "-" or option(name):
            return f"{name}={value(assigned[3], assigned[2])}"
    if word.startswith("-"):
        return option(word) or (word if _is_number(word) else HIDDEN)
    if before is None and _PROGRAM.fullmatch(name := PurePath(word).name) and "=" not in word:
        return name
    is_module = before == "-m" and all(map(str.isidentifier, word.split(".")))
    is_program = word.startswith("./") and not owner and word.count("/") == 1
    if (is_module or is_program) and is_name(word):
        return word
    name = PurePath(word).name
    return name if re.fullmatch(r"python[\d.]*", name) else value(word, owner)


def numbered(values: Iterable[str], name: str) -> dict[str, str]:
    """Return what is shown for each value. One that is not harmless gets its place: `value2`.

    A hash would let a reader test guesses.
    """
    shown = {text: value(text, name) for text in values}
    counts = Counter(shown.values())
    for place, (text, label) in enumerate(shown.items(), 1):
        if label == HIDDEN or (label != text and counts[label] > 1):
            shown[text] = f"value{place}"
            while shown[text] in shown:
                shown[text] += "x"
    return shown
