"""Runs of operators that one kernel could replace."""
