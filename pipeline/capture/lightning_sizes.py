"""Give Lightning the run's sizes where the script leaves `devices` or `num_nodes` at the default.

Lightning reads neither from its launcher. By default it takes one node with one CPU or all GPUs.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

VARIABLE = "RANKSCOPE_SIZES"
"""Nodes and ranks per node, as in `2x4`. `record` does not set it."""
_CONNECTORS = {
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning.fabric.connector": "_Connector",
    "lightning_fabric.connector": "_Connector",
}
MODULES = tuple(_CONNECTORS)
_CHECK = "_check_device_config_and_set_final_flags"
_ALL_DEVICES = ("auto", -1, "-1", None)


def install(module: Any) -> None:
    connector = getattr(module, _CONNECTORS[module.__name__], None)
    if VARIABLE not in os.environ or not (original := getattr(connector, _CHECK, None)):
        return
    nodes, per_node = map(int, os.environ[VARIABLE].split("x"))

    @functools.wraps(original)
    def check(self: Any, devices: Any, num_nodes: Any, **others: Any) -> None:
        devices, num_nodes = fitted(devices, num_nodes, nodes, per_node)
        original(self, devices=devices, num_nodes=num_nodes, **others)

    setattr(connector, _CHECK, check)


def fitted(devices: Any, num_nodes: Any, nodes: int, per_node: int) -> tuple[Any, Any]:
    """Return Lightning's sizes for the run. Raise if its own would leave it waiting for ranks."""
    if devices in _ALL_DEVICES:
        devices = per_node
    elif _count(devices) == num_nodes == 1 and (per_node > 1 or _has_joined()):
        return devices, num_nodes  # such as a second Trainer, which tests on one device
    if _count(devices) != per_node:
        raise ValueError(
            f"Lightning has devices={devices}, but this run has {per_node} on a node. Give "
            f"--ranks-per-node {_count(devices)} with --nodes, or pass it {{ranks_per_node}}, or "
            'leave it at "auto"'
        )
    if num_nodes not in (1, nodes):
        raise ValueError(
            f"Lightning has num_nodes={num_nodes}, but this run has {nodes}. Give --nodes "
            f"{num_nodes}, or pass it {{nodes}}, or leave it at 1"
        )
    return devices, nodes


def _count(devices: Any) -> int:
    if isinstance(devices, str) and "," in devices:
        devices = [device for device in devices.split(",") if device.strip()]
    return int(devices) if isinstance(devices, (int, str)) else len(devices)


def _has_joined() -> bool:
    distributed = sys.modules["torch"].distributed
    return bool(distributed.is_available() and distributed.is_initialized())
