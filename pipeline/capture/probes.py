"""Measurements of the machine, taken once every rank has agreed to stop."""

from __future__ import annotations

from typing import Any

from .board import Board
from .settings import Settings


def run(settings: Settings, device: Any, board: Board) -> dict[str, Any]:
    """What to add to the rank's context."""
    return {}
