"""Recordings of Nsight Systems: SQLite exports, and reports by way of `nsys export`."""

from rankscope._pipeline.readers.nsys.files import is_exported
from rankscope._pipeline.readers.nsys.reader import read, recognises

__all__ = ["is_exported", "read", "recognises"]
