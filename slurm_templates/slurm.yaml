# Any Slurm cluster, with its default account and partition. Extend it to describe your own.
scheduler: slurm
