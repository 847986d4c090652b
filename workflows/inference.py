"""Classify batches of images with ResNet-50, or at the small size a narrow ResNet-14."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING or __package__:
    from . import resnet
else:  # Run as a file, perhaps in an environment that has nothing but torch.
    import resnet


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", choices=["full", "small"], default="full" if on_gpu else "small")
    options = parser.parse_args()
    if options.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    torch.manual_seed(0)
    if options.size == "full":
        stem = [resnet.convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, padding=1)]
        model, side = resnet.resnet(1000, 64, [3, 4, 6, 3], stem), 224
    else:
        stem = [resnet.convolution(3, 16, 3, 2), nn.ReLU(True)]
        model, side = resnet.resnet(10, 16, [1, 1, 1, 1], stem), 32
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    device = f"cuda:{local_rank % torch.cuda.device_count()}" if on_gpu else "cpu"
    model.to(device).eval()
    images = torch.randn(options.batch_size, 3, side, side, pin_memory=on_gpu)
    with torch.inference_mode():
        for _ in range(options.steps):
            # Waiting for the answer makes a step the latency of one request.
            model(images.to(device, non_blocking=True)).argmax(1).tolist()
    print(f"classified {options.steps} batches of {options.batch_size}")


if __name__ == "__main__":
    main()
