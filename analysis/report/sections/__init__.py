"""The sections of the job report. Each module has `draw(results)`, which returns its blocks."""
