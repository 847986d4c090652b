"""Lays the command line's flags over the settings of a campaign file."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from rankscope._pipeline.campaign.documents import Document, Key
from rankscope._pipeline.campaign.sites import SBATCH_NAMES
from rankscope._pipeline.capture.profilers import PROFILERS

_FLAGS = {"profilers": "--profiler", "node_hours": "--budget"}


def _sbatch_lines(typed: Any) -> list[Any]:
    if isinstance(typed, dict):
        return [shlex.quote(f"{name}={value}") for name, value in typed.items()]
    return typed if isinstance(typed, list) else [typed]


def _option_lines(in_file: dict[str, Any], flags: list[str]) -> list[str]:
    """Return each profiler's options as a line: those of the flags, or else those of the file."""
    flagged = {re.split(r"\W", flag)[0] for flag in flags}
    kept = {name: text for name, text in in_file.items() if name not in flagged}
    texts = {k: shlex.join(map(str, v)) if isinstance(v, list) else v for k, v in kept.items()}
    return [*(f"{name}={text}" for name, text in texts.items()), *flags]


def with_flags(document: Document, flags: Mapping[Key, Any]) -> Document:
    """Lay flags over a campaign file, or over an empty document for the flag form."""
    values, places = dict(document.values), dict(document.places)
    for key, typed in flags.items():
        if typed is None:
            continue
        name = str(key[-1])
        if name in SBATCH_NAMES and "sbatch" in values:
            # `false` takes out an option that the file may have.
            values["sbatch"] = [*_sbatch_lines(values["sbatch"]), f"{SBATCH_NAMES[name]}=false"]
        if name == "sbatch" and name in values:
            values[name] = _sbatch_lines(values[name]) + typed
        elif name == "profiler_options" and isinstance(values.get(name), dict):
            values[name] = _option_lines(values[name], typed)
        elif name == "profilers" and isinstance(options := values.get("profiler_options"), dict):
            # The file's options for the profilers that the flag leaves out are no mistake.
            unused = set(PROFILERS) - set(re.findall(r"\w+", typed))
            values["profiler_options"] = {k: v for k, v in options.items() if k not in unused}
            values[name] = typed
        elif len(key) == 1:
            values[name] = typed
        elif isinstance(section := values.get(str(key[0]), {}), dict):
            # Either flag for the sizes replaces the file's sizes.
            kept = {k: v for k, v in section.items() if k not in ("ranks", "nodes")}
            values[str(key[0])] = kept | {name: typed}
        places = {old: place for old, place in places.items() if old[: len(key)] != key}
        places[key] = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    return Document(document.name, values, places)
