"""Step time at sizes that were not run, and the size to ask for."""
