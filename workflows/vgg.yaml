# Weak scaling of VGG, whose large gradients make it depend on the network.
# On a CPU the model is sized down. Add --data FOLDER to the command to train on your own data.
name: vgg
command: python vgg.py --batch-size {batch_size}
matrix:
  ranks: [1, 2, 4]
batch_size: 32
scaling: weak
repeats: 2
parallel: true  # the script writes no files
time: 15m
