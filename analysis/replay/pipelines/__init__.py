"""Replays whole pipelines, each stage as its work between messages. See docs/methods/replay.md."""
