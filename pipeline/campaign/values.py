"""The types of settings, each accepting the ways in which people write it."""

import re
import shlex
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from rankscope._pipeline.slurm import syntax

Item = TypeVar("Item")

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
_TIME_PART = (
    r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
)
_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}

_OWN_OPTIONS = {
    ("nodes", "ntasks", "ntasks-per-node", "array"): "Give `ranks` or `nodes` instead.",
    ("time",): "Give `time` instead, which the budget counts.",
    ("cpus-per-task",): "Give `cpus_per_task` instead.",
    ("gpus", "gpus-per-task"): "Give `gpus_per_node` instead.",
    ("job-name", "chdir", "output", "error", "requeue", "clusters", "wrap", "wait"): (
        "It needs that to follow its jobs, so leave it out."
    ),
}


class SettingsModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def _duration(typed: Any) -> Any:
    if not isinstance(typed, str):
        return typed
    text = typed.strip().lower()
    seconds: float = 0
    if typed.startswith("P"):  # ISO 8601, as a saved plan has it
        with suppress(ValidationError):
            seconds = TypeAdapter(timedelta).validate_python(typed).total_seconds()
    elif match := _SLURM_TIME.fullmatch(text):
        parts = [int(part) for part in match[2].split(":")]
        units = "hms" if match[1] or len(parts) == 3 else "ms"
        seconds = int(match[1] or 0) * _UNIT_S["d"]
        seconds += sum(part * _UNIT_S[unit] for part, unit in zip(parts, units, strict=False))
    elif re.fullmatch(f"(?:{_TIME_PART})+", text):
        seconds = sum(float(n) * _UNIT_S[unit[0]] for n, unit in re.findall(_TIME_PART, text))
    if not 0 < seconds <= 365 * _UNIT_S["d"]:
        raise ValueError(f"`{typed}` is not a length of time. Write 90s, 30m, 2h or 1:30:00.")
    return timedelta(seconds=seconds)


def _listed(typed: Any) -> Any:
    return [typed] if isinstance(typed, str) else typed


def _separated(typed: Any) -> Any:
    return re.findall(r"[^\s,;]+", typed) if isinstance(typed, str) else typed


def _distinct(items: list[Item]) -> list[Item]:
    if not items:
        raise ValueError("needs at least one value.")
    for index, item in enumerate(items):
        if item in items[:index]:
            raise ValueError(f"`{item}` is listed twice. To run it again, set `repeats`.")
    return items


def _one_line(text: str) -> str:
    if "\n" in text.strip() or not text.strip():
        raise ValueError("must be one line of text.")
    return text.strip()


def split_words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise ValueError(f"{str(error).lower()} in `{text}`. Close the quote.") from error


def with_home(typed: str) -> Path:
    """Expand `~` in a path. As in a shell, the `~name` of an unknown user stays as it is."""
    try:
        return Path(typed).expanduser()
    except RuntimeError:
        return Path(typed)


def _words(typed: Any) -> Any:
    return split_words(typed) if isinstance(typed, str) else typed


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"`{name}` cannot name a variable. Write `NAME: value`.")
    return variables


def _sbatch_options(typed: Any) -> Any:
    """Parse options: `-C gpu` and `#SBATCH --constraint=gpu` both give `constraint: gpu`."""
    if isinstance(typed, str | list):
        pairs: list[tuple[str, str]] = []
        for line in _listed(typed):
            words = [word for word in split_words(str(line)) if word != "#SBATCH"]
            for index, word in enumerate(words):
                if word[:1] == "-" and word[1:2] in syntax.SHORT:
                    pairs.append((syntax.SHORT[word[1]], word[2:]))
                elif index == 0 or word.startswith("-"):
                    pairs.append(word.partition("=")[::2])
                else:
                    pairs[-1] = (pairs[-1][0], f"{pairs[-1][1]} {word}".strip())
        typed = dict(pairs)
    if not isinstance(typed, dict):
        return typed
    options = {}
    for spelling, value in typed.items():
        name = spelling.lstrip("-").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or "\n" in value:
            raise ValueError(f"`{spelling}` is not an option. Write it as --name=value.")
        for names, remedy in _OWN_OPTIONS.items():
            if name in names:
                raise ValueError(f"rankscope sets --{name} itself. {remedy}")
        if value != "false":
            options[name] = "" if value == "true" else value
    return options


Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Duration = Annotated[timedelta, BeforeValidator(_duration)]
Line = Annotated[str, AfterValidator(_one_line)]
Lines = Annotated[list[str], BeforeValidator(_listed)]
Words = Annotated[list[str], BeforeValidator(_words)]
Choices = Annotated[list[Item], BeforeValidator(_separated), AfterValidator(_distinct)]
Texts = Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)]
Variables = Annotated[dict[str, str], AfterValidator(_variables)]
SbatchOptions = Annotated[dict[str, str], BeforeValidator(_sbatch_options)]
