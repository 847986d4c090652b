"""A compiled model whose graph breaks at four lines, or that sees a new width in each step."""

import sys

import torch


class Model(torch.nn.Linear):
    def forward(self, batch):
        batch = super().forward(batch)
        if sys.argv[1] == "breaks":
            batch = batch * 2 if batch.sum() < 1e9 else batch
            batch = batch + 1 if batch.sum() < 1e9 else batch
            batch = batch * 3 if batch.sum() < 1e9 else batch
            batch = batch - 1 if batch.sum() < 1e9 else batch
        return batch.sum()


model = torch.compile(Model(4, 4), backend="eager", dynamic=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step in range(14):
    model(torch.ones(2 + step * (sys.argv[1] == "shapes"), 4)).backward()
    optimizer.step()
