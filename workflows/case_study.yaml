# A slow VGG job and its fix, each under three profilers. See docs/guides/case-study.md.
name: case-study
command: python case_study.py --reading {reading} --data {run_dir} --batch-size {batch_size}
matrix:
  ranks: [2]
  reading: [whole, mapped]
profilers: [cprofile, torch, nsys]
batch_size: 32
window:
  warmup: 5
  timed: 20
time: 10m
