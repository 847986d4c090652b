"""Trees of where the time goes, from Python function to kernel."""
