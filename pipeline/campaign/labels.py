"""The names of runs and configurations, which hold only harmless values."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rankscope._pipeline.campaign import harmless

DEFAULT = "default"


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def config(self) -> str: ...
    @property
    def parameters(self) -> dict[str, str]: ...


class Names(NamedTuple):
    name: str
    config: str
    parameters: dict[str, str]


def config(parameters: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in parameters.items()) or DEFAULT


def stem(parameters: dict[str, str]) -> str:
    """Return the parameters as part of a file name, with a digest if they had to be changed."""
    typed = "".join(f"{name}={value}-" for name, value in parameters.items())
    if len(typed) <= 80 and all(re.fullmatch(r"[a-z0-9_.+-]*", v) for v in parameters.values()):
        return typed
    readable = re.sub(r"[^A-Za-z0-9_.=-]+", "_", typed)[:60].rstrip("-")
    return f"{readable}-{hashlib.sha256(repr(parameters).encode()).hexdigest()[:6]}-"


def of_trial(name: str) -> str:
    """Return a trial's name as that of a folder, such as `NCCL_ALGO=Tree_batch=8`."""
    parts = (part.partition("=") for part in name.split(" + "))
    kept = (
        f"{key}={value}" if value and harmless.is_value(value, key) else key
        for key, _, value in parts
        if harmless.is_name(key)
    )
    return re.sub(r"[^A-Za-z0-9_.=-]+", "_", "_".join(kept))[:60]


def shown(points: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Return each point of a matrix with harmless values, as distinct as the real ones."""
    names = dict.fromkeys(name for point in points for name in point)
    labels = {
        name: harmless.numbered((point[name] for point in points if name in point), name)
        for name in names
    }
    return [{name: labels[name][value] for name, value in point.items()} for point in points]


def in_reports(runs: Sequence[Named]) -> list[Names]:
    """Return what reports call a campaign's runs. Release 0.1.0 put any value into their names."""
    found = []
    for run, own in zip(runs, shown([run.parameters for run in runs]), strict=True):
        typed = config(run.parameters)
        if run.config.endswith(typed):
            name = run.name.replace(stem(run.parameters), stem(own))
            found.append(Names(name, run.config.removesuffix(typed) + config(own), own))
        else:
            # The label has each value's place in the campaign file, which the records lack.
            places = dict(re.findall(r"(?:^|, )([\w-]+)=(value\d+x*)(?=, |$)", run.config))
            found.append(Names(run.name, run.config, own | places))
    return found
