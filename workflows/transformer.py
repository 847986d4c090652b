"""Train a small decoder-only transformer to predict the next byte."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING or __package__:
    from . import examples, training
else:  # Run as a file, perhaps in an environment that has nothing but torch.
    import examples
    import training

VOCABULARY = 256
HEAD_WIDTH = 64


class Transformer(nn.Module):
    def __init__(self, length: int, width: int, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        heads = width // HEAD_WIDTH
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, tokens: Tensor) -> Tensor:
        # Not a buffer, which DDP would broadcast in every step.
        length = tokens.shape[1]
        mask = torch.full((length, length), -torch.inf, device=tokens.device).triu(1)
        features = self.embedding(tokens) + self.positions
        for layer in self.layers:
            features = layer(features, mask, is_causal=True)
        logits: Tensor = self.head(features)
        return logits


def main() -> None:
    options = training.parse_options(__doc__, "a text file", batch_size=16)
    length, width, depth = (512, 768, 12) if options.size == "full" else (64, 128, 2)
    dataset = examples.tokens(options.data, length, VOCABULARY)
    training.train(Transformer(length, width, depth), dataset, options)


if __name__ == "__main__":
    main()
