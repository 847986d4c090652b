"""Keeps a run from changing the user's files. See docs/methods/protection.md."""
