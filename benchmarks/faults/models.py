"""Small models, each with the shape of a sample and a batch that takes tens of milliseconds."""

import time

from torch import nn


def mlp():
    return nn.Sequential(
        nn.Flatten(0, 1),
        nn.Linear(256, 384),
        nn.ReLU(),
        nn.Linear(384, 384),
        nn.ReLU(),
        nn.Linear(384, 10),
        nn.Unflatten(0, (-1, 128)),
        _Mean(),
    )


def cnn():
    def block(channels, more):
        return nn.Conv2d(channels, more, 3, padding=1), nn.BatchNorm2d(more), nn.ReLU()

    return nn.Sequential(
        *block(3, 32),
        *block(32, 64),
        nn.MaxPool2d(2),
        *block(64, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def transformer():
    layers = (nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers, _Mean(), nn.Linear(128, 10))


class _Mean(nn.Module):
    def forward(self, sequences):
        return sequences.mean(1)


class Sleeper(nn.Linear):
    """A sleep stands for the GPU, so that two cores can run four nodes."""

    def __init__(self):
        super().__init__(32, 10)

    def forward(self, inputs):
        time.sleep(0.1)
        return super().forward(inputs)


MODELS = {
    "mlp": (mlp, (128, 256), 24),
    "cnn": (cnn, (3, 32, 32), 12),
    "transformer": (transformer, (96, 128), 12),
    "sleeper": (Sleeper, (32,), 4),
}
