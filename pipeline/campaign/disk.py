"""Notices that the campaign's disk or quota is full, and keeps room to say so."""

import errno
import os
from contextlib import suppress
from pathlib import Path

_RESERVE_BYTES = 1 << 18
_PROBE_BYTES = 1 << 13


def is_for_lack_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def reserve(folder: Path) -> None:
    with suppress(OSError):
        (folder / ".reserve").write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros would be compressed.


def release(folder: Path) -> None:
    (folder / ".reserve").unlink(missing_ok=True)


def is_full(folder: Path) -> bool:
    """Return whether a small write fails for lack of room. Reported free space ignores quotas."""
    probe = folder / ".probe"
    try:
        probe.write_bytes(os.urandom(_PROBE_BYTES))
    except OSError as error:
        return is_for_lack_of_room(error)
    finally:
        with suppress(OSError):
            probe.unlink()
    return False
