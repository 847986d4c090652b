"""Has the name of a standard module that capture uses."""

SEED = 1
