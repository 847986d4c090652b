"""Reads this process's flight recorders, of NCCL and of gloo."""

from __future__ import annotations

import pickle
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

_FINISHED_KEPT = 8


def _recorders() -> list[Callable[..., bytes]]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    found = (getattr(c10d, name, None) for name in ("_dump_nccl_trace", "_dump_fr_trace"))
    return [dump for dump in found if dump]


def counts() -> list[Any]:
    """Return how many calls each group has begun. This asks nothing of a GPU."""
    # A call that times out counts as finished, and that is no progress.
    groups = (pickle.loads(dump(False, False)).get("pg_status", {}) for dump in _recorders())
    return [status["last_enqueued_collective"] for own in groups for status in own.values()]


def dumps() -> list[dict[str, Any]]:
    """Return each recorder's dump, with only the open calls and the latest finished ones."""
    found = [pickle.loads(dump()) for dump in _recorders()]
    return [_trimmed(dump) for dump in found if dump.get("entries")]


def _launch(entry: dict[str, Any]) -> tuple[Any, ...]:
    kind = "p2p_seq_id" if entry.get("is_p2p") else "collective_seq_id"
    return entry["process_group"][0], kind, entry[kind]


def _trimmed(dump: dict[str, Any]) -> dict[str, Any]:
    over = {_launch(e) for e in dump["entries"] if e["retired"] or e["state"] == "completed"}
    kept, seen = [], Counter[str]()
    for entry in reversed(dump["entries"]):
        group = entry["process_group"][0]
        seen[group] += _launch(entry) in over
        if _launch(entry) not in over:
            kept.append(entry)
        elif seen[group] <= _FINISHED_KEPT:
            kept.append({**entry, "frames": []})
    config = {name: own for name, own in dump.get("pg_config", {}).items() if name}
    return {
        "entries": kept[::-1],
        "pg_status": dump.get("pg_status", {}),
        "pg_config": config or _groups(),
    }


def _groups() -> dict[str, dict[str, str]]:
    """Return the members of each group, which gloo's dump lacks."""
    world = sys.modules["torch.distributed.distributed_c10d"]._world
    return {
        group.group_name: {"desc": group.group_desc, "ranks": str(sorted(ranks, key=ranks.get))}
        for group, ranks in list(world.pg_group_ranks.items())
        if hasattr(group, "group_desc")
    }
