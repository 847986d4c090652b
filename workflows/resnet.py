"""Train ResNet-50, or at the small size a narrow ResNet-14."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING or __package__:
    from . import examples, training
else:  # Run as a file, perhaps in an environment that has nothing but torch.
    import examples
    import training

EXPANSION = 4


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * EXPANSION
        self.branch = nn.Sequential(
            convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, outputs, 1),
        )
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.relu(self.branch(features) + self.shortcut(features), inplace=True)


def resnet(classes: int, width: int, depths: list[int], stem: list[nn.Module]) -> nn.Module:
    blocks = []
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            blocks.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = (width << stage) * EXPANSION
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return nn.Sequential(*stem, *blocks, *head)


def sized(classes: int, full_size: bool) -> nn.Module:
    if full_size:
        stem = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
        return resnet(classes, 64, [3, 4, 6, 3], stem)
    return resnet(classes, 16, [1, 1, 1, 1], [convolution(3, 16, 3, 2), nn.ReLU(inplace=True)])


def main() -> None:
    options = training.parse_options(__doc__, "a folder of images for each class", batch_size=64)
    full = options.size == "full"
    dataset, classes = examples.images(options.data, full)
    training.train(sized(classes, full), dataset, options)


if __name__ == "__main__":
    main()
