"""Seven matrix products and all-reduces, then more work until a file appears."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
matrix = torch.eye(64)
for _ in range(7):
    matrix = matrix @ matrix
    dist.all_reduce(matrix)
while len(sys.argv) > 1 and not Path(sys.argv[1]).exists():
    torch.linalg.matrix_exp(torch.zeros(300, 300))
print("solved")
dist.destroy_process_group()
