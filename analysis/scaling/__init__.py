"""Runs set against each other: forecasts across sizes, and comparisons of two sources."""
