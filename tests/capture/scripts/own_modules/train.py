"""Twelve steps that depend on every random number generator, with modules of its own."""

import pickle
import random
import resource

import numpy as np
import torch

import analysis
import pipeline

random.seed(resource.SEED)
np.random.seed(2)
torch.manual_seed(3)
model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
for inputs, targets in pipeline.loader():
    optimizer.zero_grad()
    loss = (model(inputs * random.random() + np.random.rand()) - targets).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
print(analysis.digest(model), random.random(), np.random.rand(), torch.rand(1).item())
print(pickle.loads(pickle.dumps(torch.save)) is torch.save)
