"""Judges events by their names, looking at each distinct name once."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rankscope._pipeline.store.schema import Array

Texts = Callable[[Array], Array]
"""A function that gives the string for each code."""


def by_name(text: Texts, codes: Array, fact: Callable[[str], Any], dtype: type = bool) -> Array:
    """Return the fact about the name that each code stands for."""
    positions, distinct = pd.factorize(codes)
    return np.array([fact(name) for name in text(distinct)], dtype)[positions]


def named(text: Texts, rows: Array, pattern: re.Pattern[str]) -> Array:
    """Tell which of the rows have the pattern in their name."""
    return by_name(text, rows["name"], lambda name: bool(pattern.search(name or "")))
