"""An encoder and a head, on 5 samples a step."""

import torch

encoder, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)
with torch.inference_mode():
    for step in range(100):
        print(f"step {step}")
        head(encoder(torch.randn(5, 8)))
