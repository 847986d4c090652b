"""A dependency graph of some steps across ranks, and its replay: see docs/methods/replay.md."""
