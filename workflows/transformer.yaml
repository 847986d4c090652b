# Weak scaling of a small transformer.
# On a CPU the model is sized down. Add --data FILE to the command to train on your own text.
name: transformer
command: python transformer.py --batch-size {batch_size}
matrix:
  ranks: [1, 2, 4]
batch_size: 16
scaling: weak
repeats: 2
parallel: true  # the script writes no files
time: 15m
