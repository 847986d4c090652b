# See what this would submit and cost:   rankscope run campaign.yaml --dry-run
# Run it:                                rankscope run campaign.yaml

# What every rank runs, from this file's folder. No shell reads it. It may use {run_dir}, {ranks},
# {nodes}, {ranks_per_node}, {batch_size} and the parameters of the matrix. Give the script
# {run_dir} as its output folder, and jobs can run side by side.
command: python train.py

# Every combination is run.
matrix:
  ranks: [1, 2]              # or nodes: [1, 2, 4], by default with one rank for each GPU
  # width: [256, 512]        # a parameter of your own, written {width} in the command

profilers: [torch]           # also nsys, rocprofv3, vtune, gprof, cprofile, callgrind; `none` only times
# profiled_ranks: 0-3        # by default all
repeats: 1

# batch_size: 64             # samples in a step; measured if left out
# scaling: weak              # weak: batch_size is one rank's; strong: it is shared among them

window:
  profiled: 5                # steps to trace, once step time is steady and has been measured
  stop: true                 # end the job then; false lets the training finish

# On Slurm:
# site: perlmutter           # or a file of your own; `rankscope doctor` lists the sites
# account: my-project
# partition: gpu
# gpus_per_node: 4
# cpus_per_task: 8
# time: 30m                  # for each run
# budget:
#   node_hours: 10
# modules: [pytorch]
# prologue: source ~/venvs/train/bin/activate
# env:
#   NCCL_DEBUG: WARN
