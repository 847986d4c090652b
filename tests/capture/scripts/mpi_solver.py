"""mpi4py without torch. With `--mark` it marks its steps, and would run for a long time."""

import sys

from mpi4py import MPI

marks = "--mark" in sys.argv
for _ in range(10**7 if marks else 10):
    MPI.COMM_WORLD.allreduce(1)
    if marks:
        getattr(sys, "rankscope_step", lambda: None)()
MPI.Finalize()
