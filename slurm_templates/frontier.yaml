# Frontier, at OLCF. Bring ROCm, your environment and the RCCL network plug-in with `modules`
# and `prologue`. The guide advises one task per rank in preference to torchrun.
source:
  - https://github.com/olcf/olcf-user-docs/blob/master/software/analytics/pytorch_frontier.rst
  - https://github.com/olcf/olcf-user-docs/blob/master/systems/frontier_user_guide.rst
untested: true
needs_account: true
partition: batch
gpus_per_node: 8   # each half of the four MI250X is a GPU to Slurm
cpus_per_node: 56  # seven cores for each
link_gb_s: 100     # four Slingshot interfaces of 25 GB/s
container_gpu_options: --rocm
env:
  NCCL_SOCKET_IFNAME: hsn0
  FI_MR_CACHE_MONITOR: userfaultfd
  # MIOpen's cache fails on the shared file systems.
  MIOPEN_USER_DB_PATH: /tmp/miopen-cache
  MIOPEN_CUSTOM_CACHE_DIR: /tmp/miopen-cache
