"""Each rank holds part of a layer, and Horovod adds up their outputs."""

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for _ in range(100):
    hvd.allreduce(model(torch.ones(8, 16)), op=hvd.Sum).square().sum().backward()
    optimizer.step()
