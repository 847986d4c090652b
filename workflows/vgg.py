"""Train VGG-16, whose large dense layers make it hard to scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING or __package__:
    from . import examples, training
else:  # Run as a file, perhaps in an environment that has nothing but torch.
    import examples
    import training

# Convolutions in each stage, and their channels as a multiple of the first stage's.
STAGES = [(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)]


def vgg16(classes: int, width: int, side: int, hidden: int) -> nn.Module:
    layers: list[nn.Module] = []
    channels = 3
    for convolutions, multiple in STAGES:
        for _ in range(convolutions):
            convolution = nn.Conv2d(channels, width * multiple, 3, padding=1)
            # Without normalisation, the default leaves gradients denormal, which is slow on a CPU.
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
            layers += [convolution, nn.ReLU(inplace=True)]
            channels = width * multiple
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for features in (channels * (side // 32) ** 2, hidden):
        layers += [nn.Linear(features, hidden), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


def main() -> None:
    options = training.parse_options(__doc__, "a folder of images for each class", batch_size=64)
    full = options.size == "full"
    dataset, classes = examples.images(options.data, full)
    model = vgg16(classes, 64, 224, 4096) if full else vgg16(classes, 8, 32, 1024)
    training.train(model, dataset, options)


if __name__ == "__main__":
    main()
