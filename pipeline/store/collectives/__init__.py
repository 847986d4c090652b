"""Finds which calls on different ranks are the same collective."""
