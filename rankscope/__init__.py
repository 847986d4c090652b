"""Profile distributed training on Slurm, rank by rank, and explain how it scales."""
