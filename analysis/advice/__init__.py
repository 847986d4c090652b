"""Findings: what to change, why, and for how much."""
