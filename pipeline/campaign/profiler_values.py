"""The settings that choose profilers, their ranks and their options."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from rankscope._pipeline.campaign.documents import suggestion
from rankscope._pipeline.campaign.values import split_words
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.profilers.description import is_option
from rankscope._pipeline.capture.profilers.perf import BESIDE_TORCH

_MOST_RANKS = 1_000_000


def known(name: str) -> str:
    if name not in PROFILERS:
        raise ValueError(f"`{name}` is not known. {suggestion(name, PROFILERS)}")
    return name


def together(names: list[str]) -> list[str]:
    """Put torch and perf, if both are named, into one run: only then do they share a timeline."""
    both = BESIDE_TORCH.parts
    if not set(both) <= set(names):
        return names
    return list(dict.fromkeys(BESIDE_TORCH.name if name in both else name for name in names))


def single(typed: str) -> str:
    """Parse the profiler of a single run."""
    first, *others = together([known(name.strip()) for name in typed.split(",")])
    if others:
        raise ValueError("a job is recorded with one profiler, or with torch,perf.")
    return first


def ranks(typed: Any) -> list[int]:
    """Parse ranks written as `0-3,8`, or as a list of such."""
    text = " ".join(map(str, typed)) if isinstance(typed, list) else str(typed)
    chosen: set[int] = set()
    for part in re.findall(r"[^\s,;]+", text) or [text]:
        match = re.fullmatch(r"([0-9]{1,9})(?:[-\u2013]([0-9]{1,9}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < _MOST_RANKS:
            raise ValueError(f"`{part}` names no ranks. Write them as 0,3 or 0-7.")
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def options(typed: Any) -> dict[str, list[str]]:
    """Parse profilers' options: a file's `nsys: --trace=mpi`, or the flag's `nsys=--trace=mpi`."""
    if isinstance(typed, dict):
        pairs = list(typed.items())
    else:
        pairs = [_named(str(entry)) for entry in (typed if isinstance(typed, list) else [typed])]
    found: dict[str, list[str]] = {}
    for name, text in pairs:
        name = PROFILERS[known(name)].parts[-1]
        tool = PROFILERS[name].any_tool
        if tool is None:
            raise ValueError(f"{name} takes no options. Its settings are under `window`.")
        words = list(map(str, text)) if isinstance(text, list) else split_words(str(text))
        for word in words:
            if word == "--" or any(is_option(word, own) for own in tool.own_options):
                raise ValueError(
                    f"rankscope sets {word.partition('=')[0]} of {name}. Leave it out."
                )
        found.setdefault(name, []).extend(words)
    return found


def _named(entry: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(\w+)\s*[=:](.*)", entry, re.DOTALL)):
        raise ValueError(f"say whose options `{entry}` are, as in nsys='--trace=cuda,nvtx'.")
    return match[1], match[2]


ProfilerName = Annotated[str, AfterValidator(known)]
Ranks = Annotated[list[int], BeforeValidator(ranks)]
ProfilerOptions = Annotated[dict[str, list[str]], BeforeValidator(options)]
