"""Who holds the others up: a rank, a node or a link. docs/methods/replay.md has the rules."""
