"""LTTng's traces in the Common Trace Format, by way of the text that babeltrace2 prints."""

from rankscope._pipeline.readers.ctf.folders import MAGICS, traces_in
from rankscope._pipeline.readers.ctf.reader import read, recognises

__all__ = ["MAGICS", "read", "recognises", "traces_in"]
