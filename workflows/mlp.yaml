# The classic procedure, on a training program in C: gprof finds the hot spot, Amdahl's law bounds
# the gain, and the runs without a profiler measure it. See docs/guides/profilers.md.
name: mlp
# At -O2, GCC 12 vectorises the plain loop too, and on some CPUs little gain is left.
prologue: mpicc -O1 -pg -fno-inline -o mlp mlp.c -lm
command: ./mlp --version {version}
launcher: mpi  # it cannot be seen in a program that is not built yet
matrix:
  ranks: [2]
  version: [plain, fast]
profilers: [gprof, none]
parallel: false  # every job builds the same file
env:
  GMON_OUT_PREFIX: "{run_dir}/gmon"  # a -pg program writes its file in the `none` runs too
time: 10m
