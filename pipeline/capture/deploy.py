"""The launcher's side: put capture where the ranks can import it, and switch it on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .files import replacing
from .identity import PARENT_VARIABLE
from .settings import VARIABLE, Settings

PACKAGE = "_rankscope_capture"


def deploy(folder: Path) -> None:
    """Leave a `sitecustomize.py` and one uniquely named package in `folder`."""
    source = Path(__file__).parent
    for path in source.rglob("*.py"):
        if path.name not in ("deploy.py", "startup.py"):
            _copy(path, folder / PACKAGE / path.relative_to(source))
    # Last, because nothing is imported until this file exists.
    _copy(source / "startup.py", folder / "sitecustomize.py")


def environment(folder: Path, settings: Settings, base: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `base` so that Python programs are captured."""
    location = str(folder.absolute())
    if os.pathsep in location:
        raise ValueError(f"{location}: PYTHONPATH cannot hold a path with '{os.pathsep}' in it.")
    inherited = base.get("PYTHONPATH")
    return {
        "PYTHONPATH": location + os.pathsep + inherited if inherited else location,
        VARIABLE: settings.encode(),
        PARENT_VARIABLE: "",
    }


def _copy(source: Path, target: Path) -> None:
    content = source.read_bytes()
    if not target.is_file() or target.read_bytes() != content:
        with replacing(target) as temporary:
            temporary.write_bytes(content)
