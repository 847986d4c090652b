"""Slurm's accounting, from sacct or a dump of it, as one table of attempts."""
