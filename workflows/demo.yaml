# What `rankscope demo` runs: small enough for a laptop, and on the CPU so that two ranks always fit.
name: demo
command: python resnet.py --size small --batch-size {batch_size}
matrix:
  ranks: [1, 2]
batch_size: 16
gpus_per_node: 0
env:
  CUDA_VISIBLE_DEVICES: ""
parallel: true  # the script writes no files
time: 10m
