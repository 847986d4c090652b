"""Algorithms and containers that know nothing of runs."""
