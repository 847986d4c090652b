"""PyTorch Lightning: 3 micro-batches of 4, so 12 samples a step on each rank.

`lightning_trainer.py [DEVICES [NODES]]`. Without a launcher, Lightning starts the other ranks.
"""

import os
import sys

import lightning
import torch


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(8, 4), torch.nn.Linear(4, 8)

    def training_step(self, batch, index):
        print(f"rank {self.global_rank} step {self.global_step}")
        return (self.decoder(self.encoder(batch)) - batch).square().mean()

    def validation_step(self, batch, index):
        self.decoder(self.encoder(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


devices, nodes = [*map(int, sys.argv[1:]), 1, 1][:2]
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=devices,
    num_nodes=nodes,
    strategy=os.environ.get("STRATEGY", "ddp") if devices * nodes > 1 else "auto",
    max_steps=300,
    accumulate_grad_batches=3,
    val_check_interval=9,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(
    Autoencoder(),
    torch.utils.data.DataLoader(torch.randn(9600, 8), batch_size=4),
    torch.utils.data.DataLoader(torch.randn(20, 8), batch_size=5),
)
