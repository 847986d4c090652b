"""Matrix products, for ever or until a file appears."""

import sys
from pathlib import Path

import torch

matrix = torch.eye(64)
for _ in range(7):
    matrix = matrix @ matrix
while len(sys.argv) > 1 and not Path(sys.argv[1]).exists():
    torch.linalg.matrix_exp(torch.zeros(300, 300))
print("solved")
