"""The rank that people put in the name of a file, or of its folder."""

import re
from collections.abc import Sequence

_RANK = [
    re.compile(rf"(?<![a-z]){word}[-_ .]?(\d{{1,6}})(?!\d)", re.IGNORECASE)
    for word in ("rank", "worker")
]


def rank_in_name(name: str, folders: Sequence[str] = ()) -> int | None:
    """Return the rank in a file's name, or in the first folder whose whole name is a rank."""
    for pattern in _RANK:
        in_folders = filter(None, map(pattern.fullmatch, folders))
        if found := pattern.search(name) or next(in_folders, None):
            return int(found[1])
    return None
