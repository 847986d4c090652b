"""Reads the YAML files of facts and rules, with the fast parser where there is one."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def listing(path: str) -> Any:
    """`path` starts from this folder."""
    text = files(__package__).joinpath(path).read_text()
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
