"""Data for the example workloads."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}
_DISTINCT = 64
_EPOCH = 1 << 18


class Synthetic(Dataset[tuple[Tensor, Tensor]]):
    """A few examples made in advance, so that drawing random numbers is not what is measured."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        self._inputs, self._targets = inputs, targets

    def __len__(self) -> int:
        return _EPOCH

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self._inputs[index % _DISTINCT], self._targets[index % _DISTINCT]


class ImageFolder(Dataset[tuple[Tensor, Tensor]]):
    """One sub-folder for each class."""

    def __init__(self, folder: Path, side: int) -> None:
        found = sorted(folder.glob("*/**/*"))
        self._files = [path for path in found if path.suffix.lower() in IMAGE_SUFFIXES]
        if not self._files:
            raise SystemExit(f"{folder}: no images. Expected files such as {folder}/CLASS/1.jpg.")
        names = [path.relative_to(folder).parts[0] for path in self._files]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        self._labels = torch.tensor([numbers[name] for name in names])
        self._side = side
        self.classes = len(numbers)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        from PIL import Image, ImageOps

        with Image.open(self._files[index]) as image:
            square = ImageOps.fit(image.convert("RGB"), (self._side, self._side))
        pixels = torch.frombuffer(bytearray(square.tobytes()), dtype=torch.uint8)
        channels = pixels.view(self._side, self._side, 3).permute(2, 0, 1)
        return channels / 127.5 - 1, self._labels[index]


class Text(Dataset[tuple[Tensor, Tensor]]):
    """A file's bytes as tokens, each with the next as its target."""

    def __init__(self, file: Path, length: int) -> None:
        if not file.is_file() or file.stat().st_size <= length:
            raise SystemExit(f"{file}: expected a text file of more than {length} bytes.")
        self._tokens = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)
        self._length = length

    def __len__(self) -> int:
        return (len(self._tokens) - 1) // self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        tokens = self._tokens[index * self._length :][: self._length + 1].long()
        return tokens[:-1], tokens[1:]


def images(folder: Path | None, full_size: bool) -> tuple[Dataset[tuple[Tensor, Tensor]], int]:
    """The data set and its number of classes, shaped like ImageNet or like CIFAR-10."""
    side, classes = (224, 1000) if full_size else (32, 10)
    if folder:
        dataset = ImageFolder(folder, side)
        return dataset, dataset.classes
    pixels = torch.randn(_DISTINCT, 3, side, side)
    return Synthetic(pixels, torch.randint(classes, (_DISTINCT,))), classes


def tokens(file: Path | None, length: int, vocabulary: int) -> Dataset[tuple[Tensor, Tensor]]:
    if file:
        return Text(file, length)
    drawn = torch.randint(vocabulary, (_DISTINCT, length + 1))
    return Synthetic(drawn[:, :-1], drawn[:, 1:])
