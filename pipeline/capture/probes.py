"""Measurements of the machine, taken once every rank has agreed to stop.

The training is over by then, so they disturb nothing. One that fails or hangs is given up.
"""

from __future__ import annotations

import socket
import sys
import zlib
from typing import Any

from . import cpu_peaks, network_probe
from .board import Board
from .clock import on_gpu
from .guard import within
from .profilers import PROFILERS
from .settings import Settings

_GATHER_S = 5.0
_CLOCK_LIMIT_S = 10.0
_LINK_LIMIT_S = 90.0


def run(settings: Settings, device: Any, board: Board) -> dict[str, Any]:
    """Run the probes, and return their results for the rank's context. One given up is None."""
    found: dict[str, Any] = {}
    # Other profilers watch the whole process, and would see the probes or slow them.
    if not PROFILERS[settings.profiler].is_only_in_window or "torch" not in sys.modules:
        return found
    # A rank whose script has ended agrees to the stop as well, but would join no collective.
    board.post("host", zlib.crc32(socket.gethostname().encode()))
    hosts = board.settle("host", lambda posts, whole: whole * len(set(posts)), _GATHER_S)
    if settings.probe and not hosts:
        found["link_probe"] = None
    is_traced = PROFILERS[settings.profiler].uses_torch
    world = network_probe.world_of(device) if hosts else None
    # NCCL's own collectives end together closely enough to compare clocks by.
    if world and is_traced and hosts > 1 and not world.on_device:
        found["clock_probe"] = within(_CLOCK_LIMIT_S, lambda: network_probe.clock(world))
    if world and settings.probe and None not in found.values():
        found["link_probe"] = within(_LINK_LIMIT_S, lambda: network_probe.links(world))
    if is_traced and not on_gpu(device):
        found["cpu_peaks"] = cpu_peaks.measure()
    return found
