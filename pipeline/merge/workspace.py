"""The hidden folder beside a store in which a merge keeps its shards and its draft."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

SHARD_SUFFIX = ".shard"
_ABANDONED_AFTER_S = 24 * 3600


@contextmanager
def workspace(store: Path) -> Iterator[Path]:
    """Yield a folder for one merge alone, with the shards of killed merges. It needs no lock."""
    prefix = f".{store.name}.merge."
    store.parent.mkdir(parents=True, exist_ok=True)
    abandoned = list(filter(_is_abandoned, store.parent.glob(f"{escape(prefix)}*")))
    owner = f"@{socket.gethostname()}@{os.getpid()}"
    folder = Path(tempfile.mkdtemp(owner, prefix, store.parent))
    try:
        for old in abandoned:
            for shard in old.glob(f"*{SHARD_SUFFIX}"):
                with suppress(OSError):
                    shard.replace(folder / shard.name)
            shutil.rmtree(old, ignore_errors=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    try:
        _, host, pid = folder.name.rsplit("@", 2)
        if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
            return True
        if host == socket.gethostname():
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (OSError, ValueError):
        pass
    return False
