"""Classify batches of images with ResNet-50, or at the small size a narrow ResNet-14."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

import torch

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
    full = options.size == "full"
    side, classes = (224, 1000) if full else (32, 10)
    model = resnet.sized(classes, full)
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
