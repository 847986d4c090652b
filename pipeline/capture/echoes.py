"""The failures that only follow from that of another process."""

from __future__ import annotations

import re

# What the survivors say when another rank dies. They often exit before the one that did.
LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Horovod has been shut down"
    r"|remote process exited|ncclRemoteError|DistNetworkError|Watchdog caught collective"
    r"|gloo/transport.*(Read error|Timed out waiting)"
)
_OF_A_PARENT = re.compile(r"ChildFailedError|CalledProcessError|Process(Exited|Raised)Exception")
_OF_A_SIGNAL = re.compile(r"KeyboardInterrupt|SignalException")
_LONGEST_CHAIN = 20


def is_echo(error: BaseException) -> bool:
    """Judge by the first exception, since a `finally` may fail in a collective after it."""
    kind = type(error).__name__
    for _ in range(_LONGEST_CHAIN):
        error = error.__context__ or error
    said = f"{type(error).__name__}: {error}"
    return bool(LOST_PEER.search(said) or _OF_A_PARENT.match(kind) or _OF_A_SIGNAL.match(kind))
