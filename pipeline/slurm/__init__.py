"""Slurm's commands, options and variables. Nothing here knows of campaigns."""
