"""For centre staff: usage by allocation, joined with what campaigns found, and a guide."""
