"""Rebuilds chains of operators from a trace, fuses them, and measures the gain."""
