"""Who holds the others up: a rank, a node or a link. docs/replay.md has the rules."""
