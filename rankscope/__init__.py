"""Profile distributed training on Slurm, rank by rank, and explain how it scales.

The Python API is `rankscope.open(source)`, with its `table`, `forecast` and `compare`. Modules
that start with `_` are private.
"""

from rankscope._api import Profile, open
from rankscope.errors import RankscopeError

__all__ = ["Profile", "RankscopeError", "open"]
