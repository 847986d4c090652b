"""Lightning with 4 samples a rank and its default devices. It keeps the last two checkpoints."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def on_train_start(self):
        print("resumed from", self.global_step)

    def training_step(self, batch, index):
        self.log("step", float(self.global_step))
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


keeper = ModelCheckpoint(
    "out", "{step}", "step", mode="max", save_top_k=2, save_last="link", every_n_train_steps=5
)
trainer = lightning.Trainer(
    max_steps=int(os.environ.get("STEPS", 1000)),
    callbacks=[keeper],
    logger=CSVLogger("out", version=0),
    enable_progress_bar=False,
)
data = torch.utils.data.DataLoader(torch.randn(9600, 8), batch_size=4)
trainer.fit(Model(), data, ckpt_path="last")
