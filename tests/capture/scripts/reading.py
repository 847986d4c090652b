"""Each sample is read from a pipe, which another process fills as slowly as a busy file server."""

import os
import subprocess
import sys
from pathlib import Path

import torch

os.mkfifo("sample")
SERVE = (
    "while sleep 0.02 && kill -0 $PPID; do timeout 5 sh -c 'head -c 5000 /dev/zero >sample'; done"
)
subprocess.Popen(["sh", "-c", SERVE], stderr=subprocess.DEVNULL)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return torch.full((4,), float(len(Path("sample").read_bytes())))


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for batch in torch.utils.data.DataLoader(Samples(), 4, num_workers=int(sys.argv[1])):
    model(batch).sum().backward()
    optimizer.step()
