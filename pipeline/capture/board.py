"""Agreement between ranks through a shared folder, which leaves their process groups alone."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .files import hidden_sibling
from .identity import RankPlace


def poll_interval_s(size: int) -> float:
    """Return the pause between polls, which grows with the job to spare the metadata server."""
    return 0.05 + 0.002 * size


class Board:
    """Ranks post numbers on a topic, and the first decision on a topic binds them all."""

    def __init__(self, folder: Path, place: RankPlace) -> None:
        self._folder, self._place = folder, place
        self._posted: set[str] = set()

    def clear(self) -> None:
        """Remove what this rank left in an earlier program, or before a restart."""
        for name in self._names():
            if name.split(".")[1:2] == [str(self._place.rank)]:
                (self._folder / name).unlink(missing_ok=True)
            elif self._place.rank == 0 and "." not in name:
                (self._folder / name).rename(hidden_sibling(self._folder / name))

    def post(self, topic: str, number: int = 0) -> None:
        if topic not in self._posted:
            self._posted.add(topic)
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{topic}.{self._place.rank}.{number}").touch()

    def decision(self, topic: str) -> Any:
        return self._read(topic) if topic in self._names() else None

    def decide(self, topic: str, value: Any) -> Any:
        """Decide a topic and return `value`, or return what another rank decided first."""
        # Renaming onto a folder that has a file in it fails, atomically, on NFS and Lustre too.
        draft = hidden_sibling(self._folder / topic)
        draft.mkdir(parents=True)
        (draft / "value").write_text(json.dumps(value))
        try:
            draft.rename(self._folder / topic)
        except OSError:
            (draft / "value").unlink()
            draft.rmdir()
        return self._read(topic)

    def absent(self, topic: str) -> list[int]:
        """Return the ranks that have not posted on a topic."""
        posts = (name.split(".") for name in self._names() if name.startswith(topic + "."))
        return sorted(set(range(self._place.size)) - {int(rank) for _, rank, _ in posts})

    def meet(self, topic: str, timeout_s: float, without: Collection[int] = ()) -> None:
        """Wait for the others, or the time-out."""
        self.post(topic)
        deadline = time.monotonic() + timeout_s
        while set(self.absent(topic)).difference(without) and time.monotonic() < deadline:
            time.sleep(poll_interval_s(self._place.size))

    def settle(self, topic: str, rule: Callable[[list[int], bool], Any], timeout_s: float) -> Any:
        """Wait for every rank's post, or the time-out, and decide by `rule(posts, complete)`."""
        deadline = time.monotonic() + timeout_s
        while topic not in (names := self._names()):
            posts = [name.split(".") for name in names if name.startswith(topic + ".")]
            complete = len({rank for _, rank, _ in posts}) >= self._place.size
            if complete or time.monotonic() > deadline:
                return self.decide(topic, rule([int(number) for *_, number in posts], complete))
            time.sleep(poll_interval_s(self._place.size))
        return self._read(topic)

    def _names(self) -> list[str]:
        # NFS remembers that a name was missing, whereas a listing is checked with the server.
        try:
            return os.listdir(self._folder)  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _read(self, topic: str) -> Any:
        return json.loads((self._folder / topic / "value").read_text())
