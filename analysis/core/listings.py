"""Reads the YAML files of facts and rules, with the fast parser where there is one."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def listing(path: str) -> Any:
    """Load a YAML file, whose `path` starts from the folder `analysis`."""
    text = files("rankscope._analysis").joinpath(path).read_text()
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
