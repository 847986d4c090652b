"""The file `rankN.record.json`."""

from __future__ import annotations

import json
import os
import socket
from pathlib import Path
from typing import Any

from .files import replacing

FORMAT_VERSION = 1


class RecordFile:
    def __init__(self, out_dir: Path, rank: int) -> None:
        self._path = out_dir / f"rank{rank}.record.json"
        self._owner = {"rank": rank, "host": socket.gethostname(), "pid": os.getpid()}

    def write(self, fields: dict[str, Any]) -> None:
        record = {"rankscope_rank_record": FORMAT_VERSION, **self._owner, **fields}
        with replacing(self._path) as temporary:
            temporary.write_text(json.dumps(record))

    def holds_training(self) -> bool:
        """Return whether an earlier process has trained, as `train.py` before `evaluate.py`."""
        record = self._of_another_process()
        trained = record.get("step_source") in ("optimizer", "marker")
        return trained and record.get("outcome") in ("stopped", "finished")

    def holds_a_rank(self) -> bool:
        """Return whether another process was this rank, as a launcher's child was."""
        record = self._of_another_process()
        stepped = record.get("step_source") not in (None, "whole")
        return bool(stepped or record.get("world_size") or record.get("trace"))

    def _of_another_process(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(self._path.read_text())
        except (OSError, ValueError):
            return {}
        return {} if all(record.get(k) == v for k, v in self._owner.items()) else record
