"""A linear layer and a convolution: `layers.py DEVICE FILE`.

It records them in a FILE that ends in .json. Any other is a kernel from `fuse --search`, and then
it prints by how much that differs from its layer.
"""

import importlib
import sys
import warnings
from pathlib import Path

import torch
from torch.nn import functional

device, path = sys.argv[1:]
dtype, scale = (torch.float16, 8) if device == "cuda" else (torch.float32, 1)
torch.manual_seed(0)
torch.set_grad_enabled(False)
linear = torch.nn.Linear(96 * scale, 384 * scale).to(device, dtype)
convolution = torch.nn.Conv2d(16 * scale, 16 * scale, 3, padding=1)
convolution.to(device, dtype, memory_format=torch.channels_last)
words = torch.randn(197 * scale, 96 * scale).to(device, dtype)
images = torch.randn(2 * scale, 16 * scale, 28, 28)
images = images.to(device, dtype, memory_format=torch.channels_last)
LAYERS = {
    "addmm": (lambda: functional.gelu(linear(words)), (linear.bias, words, linear.weight.t())),
    "convolution": (lambda: convolution(images).relu(), (images, *convolution.parameters())),
}

if path.endswith(".json"):
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(3):
            results = [layer() for layer, _ in LAYERS.values()]
        results[-1].cpu()
    profile.export_chrome_trace(path)
else:
    layer, inputs = next(each for name, each in LAYERS.items() if name in path)
    sys.path.insert(0, str(Path(path).parent))
    kernel = importlib.import_module(Path(path).stem).kernel
    warnings.filterwarnings("error", ".*runs as eager")
    print(float((kernel(*inputs) - layer()).abs().max() / layer().abs().max()))
