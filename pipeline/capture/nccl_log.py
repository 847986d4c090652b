"""Which network NCCL has chosen. It tells only its log, so a rank without one is given one."""

from __future__ import annotations

import atexit
import os
import re
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 4 << 20
_NETWORK = re.compile(r"NCCL INFO Using network ([\w -]{1,40})")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w{1,20})")
_OF_LOGGING = ("NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE")


def _is_set_up() -> bool:
    """Return whether a variable or one of NCCL's own files says how to log."""
    for name in (os.environ.get("NCCL_CONF_FILE", "~/.nccl.conf"), "/etc/nccl.conf"):
        with suppress(OSError, RuntimeError):
            if re.search(rb"(?m)^NCCL_DEBUG", Path(name).expanduser().read_bytes()):
                return True
    return any(name in os.environ for name in _OF_LOGGING)


class NcclLog:
    def __init__(self) -> None:
        self._folder: Path | None = None
        self._owner = 0

    def ask(self) -> None:
        """Have NCCL log its start to a file of this node, unless the user has set up its log."""
        if self._owner == os.getpid() or _is_set_up():
            return
        self._folder, self._owner = Path(tempfile.mkdtemp(prefix="rankscope-nccl-")), os.getpid()
        atexit.register(self.close)
        # Past `os.environ`, so that the script sees the variables that it was given.
        for name, value in zip(_OF_LOGGING, ("INFO", "INIT", f"{self._folder}/%p")):
            os.putenv(name, value)

    def close(self) -> None:
        if self._folder and self._owner == os.getpid():
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
            for name in set(_OF_LOGGING).difference(os.environ):
                os.unsetenv(name)

    def network(self) -> str | None:
        """Return such as `Socket`, `IB` or `AWS Libfabric/cxi`, or None if no log tells."""
        name = f"{self._folder}/%p" if self._folder else os.environ.get("NCCL_DEBUG_FILE", "")
        name = name.replace("%p", str(os.getpid()))
        path, text = Path(name.replace("%h", socket.gethostname().partition(".")[0])), ""
        with suppress(OSError):
            if path.is_file() and path.parts[1:2] not in (("dev",), ("proc",)):
                with path.open(errors="replace") as log:
                    text = log.read(_MOST_BYTES)
        if not (network := _NETWORK.search(text)):
            return None
        provider = _PROVIDER.search(text) if network[1] not in ("Socket", "IB") else None
        return network[1].strip() + (f"/{provider[1]}" if provider else "")
