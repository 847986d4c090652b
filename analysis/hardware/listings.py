"""Reads the YAML files beside it."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def listing(name: str) -> Any:
    text = files(__package__).joinpath(name).read_text()
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
