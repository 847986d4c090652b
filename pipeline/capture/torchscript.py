"""What a TorchScript module hides that an ordinary one shows."""

from __future__ import annotations

import re
from typing import Any

_SEQUENCE_LAYER = re.compile(r"(RNN|LSTM|GRU)(Cell)?|MultiheadAttention")
_RECURRENT_OPERATOR = re.compile(r"aten::(rnn_|lstm|gru)")


def is_scripted(module: Any) -> bool:
    """Return whether a module was scripted, traced or loaded by TorchScript."""
    return "_c" in vars(module) or "_actual_script_module" in vars(module)


def is_frozen(module: Any) -> bool:
    """Return whether a module is frozen, which turns its parameters into constants."""
    return is_scripted(module) and not module._c.hasattr("training")


def may_be_time_major(part: Any) -> bool:
    """Return whether a compiled layer may be time-major."""
    # A compiled layer keeps its class only as a name, and mostly loses `batch_first`.
    if not is_scripted(part):
        return False
    if is_frozen(part):
        return bool(_RECURRENT_OPERATOR.search(str(getattr(part, "graph", ""))))
    is_sequential = _SEQUENCE_LAYER.fullmatch(part.original_name)
    return bool(is_sequential) and getattr(part, "batch_first", False) is not True
