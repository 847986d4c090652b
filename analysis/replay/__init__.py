"""A dependency graph of some steps across ranks, and its replay. docs/replay.md has the method."""
