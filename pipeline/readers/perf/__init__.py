"""Linux's perf: the text of `perf script`, and perf.data by way of that."""

from rankscope._pipeline.readers.perf.reader import read, recognises

__all__ = ["read", "recognises"]
