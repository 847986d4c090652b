"""Campaigns: what to run, where, and what became of it."""
