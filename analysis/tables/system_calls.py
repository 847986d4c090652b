"""Each rank's calls into the operating system, waits for locks and disk requests."""

from rankscope._analysis.core.frames import TEXT

SCHEMA = {"rank": "int64", "call": TEXT, "calls": "int64", "threads": "int64"}
SCHEMA |= {"total_us": "float64", "longest_us": "float64", "bytes": "Int64"}
