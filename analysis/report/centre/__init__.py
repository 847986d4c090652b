"""The pages for centre staff: a report on each allocation, their index, and the guide."""
