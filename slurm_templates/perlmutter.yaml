# The GPU nodes of Perlmutter, at NERSC. Bring your software with `modules` or `container`.
source:
  - https://docs.nersc.gov/jobs/policy/
  - https://docs.nersc.gov/beginner-guide/nodetypesfig
  - https://github.com/NERSC/sc25-dl-tutorial/blob/main/submit_pm_dp.sh
untested: true
needs_account: true
constraint: gpu
qos: regular
gpus_per_node: 4    # A100
cpus_per_node: 128  # 64 cores, and Slurm counts both threads of each
env:
  FI_MR_CACHE_MONITOR: userfaultfd
