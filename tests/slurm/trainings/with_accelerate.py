"""accelerate with 4 samples a rank. It resumes from `out` and keeps two checkpoints."""

import os
from pathlib import Path

import accelerate
import torch

project = accelerate.utils.ProjectConfiguration(
    "out", automatic_checkpoint_naming=True, total_limit=2
)
accelerator = accelerate.Accelerator(cpu=True, project_config=project)
model = torch.nn.Linear(8, 1)
model, optimizer, data = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters()),
    torch.utils.data.DataLoader(torch.randn(9600, 8), batch_size=4),
)
saved = [int(path.name.rpartition("_")[2]) for path in Path("out/checkpoints").glob("*")]
if saved:
    accelerator.load_state()
    project.iteration = max(saved) + 1
start = 5 * project.iteration
print("resumed from", start)
for step, batch in zip(range(start, int(os.environ.get("STEPS", 1000))), data, strict=False):
    accelerator.backward(model(batch).square().mean())
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 4:
        accelerator.wait_for_everyone()
        accelerator.save_state()
