# Latency and throughput of ResNet-50 over batch sizes. On a CPU the model is sized down.
name: inference
command: python inference.py --batch-size {batch}
matrix:
  ranks: [1]
  batch: [1, 4, 16, 64]
latency_limit_ms: 20
window:
  timed: 200  # a 99th percentile takes 100 steps
parallel: true  # the script writes no files
time: 10m
