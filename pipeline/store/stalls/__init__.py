"""Tells who holds up a job that makes no progress, from what each rank was doing."""
