"""Train VGG-16 on images packed into a few large files. docs/guides/case-study.md profiles it.

With `--reading whole` each sample loads the file that holds it. `--reading mapped` is the fix.
"""

from __future__ import annotations

import argparse
import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.utils.data import Dataset

if TYPE_CHECKING or __package__:
    from . import training, vgg
else:  # Run as a file, perhaps in an environment that has nothing but torch.
    import training
    import vgg

SHARDS, CLASSES = 2, 10


class Shards(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, files: list[Path], per_file: int, mapped: bool) -> None:
        self._files, self._per_file = files, per_file
        self._mapped = [torch.load(str(f), mmap=True, weights_only=True) for f in files if mapped]

    def __len__(self) -> int:
        return len(self._files) * self._per_file

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        file, row = divmod(index, self._per_file)
        if self._mapped:
            pixels, labels = self._mapped[file]
        else:
            pixels, labels = torch.load(self._files[file], weights_only=True)
        return pixels[row] / 127.5 - 1, labels[row].clone()


def write_shards(folder: Path, per_file: int, side: int) -> list[Path]:
    """Random images, the same whichever rank writes them."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"images{side}-{number}.pt" for number in range(SHARDS)]
    for number, file in enumerate(files):
        if file.exists():
            continue
        seeded, shape = torch.Generator().manual_seed(number), (per_file, 3, side, side)
        pixels = torch.randint(256, shape, dtype=torch.uint8, generator=seeded)
        labels = torch.randint(CLASSES, (per_file,), generator=seeded)
        draft = folder / f"{uuid.uuid4().hex}.draft"
        torch.save((pixels, labels), draft)
        draft.replace(file)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--reading", choices=["whole", "mapped"], default="whole")
    own, sys.argv[1:] = parser.parse_known_args()
    options = training.parse_options(__doc__, "a folder to write the images to", batch_size=64)
    if options.data is None:
        raise SystemExit("Give --data FOLDER, into which the images will be written.")
    full = options.size == "full"
    per_file, side = (256, 224) if full else (4096, 32)
    dataset = Shards(write_shards(options.data, per_file, side), per_file, own.reading == "mapped")
    model = vgg.vgg16(CLASSES, 64, side, 4096) if full else vgg.vgg16(CLASSES, 8, side, 1024)
    training.train(model, dataset, options)


if __name__ == "__main__":
    main()
