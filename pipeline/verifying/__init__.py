"""Trying the advice: from findings to trials, their runs, and the speed-up that they show."""
