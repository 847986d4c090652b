"""Campaigns on the Slurm sandbox, for the benchmarks that need nodes and links. Needs root."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import scratch

ROOT = Path(__file__).resolve().parents[1]
_TOOL = ROOT / "tools" / "slurm-sandbox"


@dataclass(frozen=True)
class Cluster:
    folder: Path

    @property
    def address(self) -> str:
        """Return where a server on this machine must listen for jobs to reach it."""
        exports = subprocess.check_output([_TOOL, "env", self.folder], text=True)
        return exports.rpartition("=")[2].strip()

    def rate(self, rate: str, node: int | None = None) -> None:
        """Cap what one node sends, or every node: `200mbit`, or `off`."""
        only = [] if node is None else [str(node)]
        subprocess.run([_TOOL, "rate", self.folder, rate, *only], check=True)


@contextmanager
def cluster(nodes: int) -> Iterator[Cluster]:
    with scratch() as folder:
        folder.chmod(0o755)
        subprocess.run([_TOOL, "up", folder / "slurm", str(nodes)], check=True)
        os.environ["SLURM_CONF"] = str(folder / "slurm" / "slurm.conf")
        try:
            yield Cluster(folder / "slurm")
        finally:
            subprocess.run([_TOOL, "down", folder / "slurm"], check=True)


def rankscope(*arguments: object) -> str:
    command = [sys.executable, "-m", "rankscope", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def rows(*arguments: object) -> list[dict[str, Any]]:
    return json.loads(rankscope(*arguments, "--format=json"))


def sleeper(*arguments: object) -> list[str]:
    return [sys.executable, str(ROOT / "benchmarks" / "sleeper.py"), *map(str, arguments)]


def run_campaign(out: Path, command: list[str], nodes: list[int], **settings: Any) -> Path:
    """One rank on each node, and one run at a time."""
    campaign = {"command": command, "matrix": {"nodes": nodes}, "parallel": False, "pilot": False}
    out.parent.mkdir(parents=True, exist_ok=True)
    file = out.with_name(f"{out.name}.yaml")
    file.write_text(json.dumps(campaign | settings))
    rankscope("run", file, "--out", out)
    return out
