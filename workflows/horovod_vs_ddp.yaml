# The same model and data on DDP and on Horovod. tools/install-horovod installs the latter.
name: horovod-vs-ddp
command: python resnet.py --framework {framework} --batch-size {batch_size}
matrix:
  nodes: [1, 2, 4]
  framework: [ddp, horovod]
batch_size: 32
scaling: weak
launcher: mpi
parallel: true  # the script writes no files
time: 15m
