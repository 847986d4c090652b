"""Counts the tokens that reach a language model. Only shapes are read, so padding counts."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .batches import Entry, count_samples

_MIXES_TOKENS = re.compile("attention|attn|transformer|lstm|gru$|^rnn|mamba", re.IGNORECASE)


def reads_tokens(model: Any, is_a_stage: bool) -> bool:
    """Tell a language model from a recommender, which also embeds rows of integers."""
    parts = list(model.modules())
    vocabularies = {vars(part).get("num_embeddings") for part in parts} - {None}
    names = [type(part).__name__ for part in parts]
    if any("EmbeddingBag" in name for name in names):
        return False
    predicts = any(vars(part).get("out_features") in vocabularies for part in parts)
    embeds = bool(vocabularies) or any("Embedding" in name for name in names)
    return embeds and (is_a_stage or predicts or any(map(_MIXES_TOKENS.search, names)))


def tokens_in(arguments: tuple[Any, Any], tensors: Sequence[Any]) -> int | None:
    """Count the `input_ids` of a call, or else its matrices of integers if they have one shape."""
    args, kwargs = arguments
    for given in (kwargs, *args[:1]):
        ids = given.get("input_ids") if isinstance(given, Mapping) else None
        if any(ids is tensor for tensor in tensors):
            return int(ids.numel())  # type: ignore[union-attr]
    ids = [t for t in tensors if t.dim() == 2 and str(t.dtype) in ("torch.int64", "torch.int32")]
    return int(ids[0].numel()) if len({tuple(tensor.shape) for tensor in ids}) == 1 else None


def count_tokens(entries: Sequence[Entry], backwards: int, samples: int | None) -> int | None:
    """Count a step's tokens as its samples are counted, or else from the mean of a sample."""
    if not (with_tokens := [entry for entry in entries if entry.tokens]):
        return None
    if counted := count_samples([one._replace(size=one.tokens) for one in entries], [], backwards):
        return counted
    # A rank with several stages of a pipeline calls the later ones with activations.
    is_whole = samples == sum(entry.size or 0 for entry in with_tokens)
    return sum(entry.tokens or 0 for entry in with_tokens) if is_whole else None
