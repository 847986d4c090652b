"""Profile distributed training on Slurm, rank by rank, and explain how it scales.

`rankscope.open(source).table(name)` is the whole Python API. Modules that start with `_` are
private.
"""

from rankscope._api import Profile, open
from rankscope.errors import RankscopeError

__all__ = ["Profile", "RankscopeError", "open"]
