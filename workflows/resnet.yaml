# Weak scaling of ResNet-50.
# On a CPU the model is sized down. Add --data FOLDER to the command to train on your own data.
name: resnet
command: python resnet.py --batch-size {batch_size}
matrix:
  ranks: [1, 2, 4]
batch_size: 32
scaling: weak
repeats: 2
parallel: true  # the script writes no files
time: 15m
