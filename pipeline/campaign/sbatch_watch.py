"""Notices when a recorded command calls sbatch, so that its own run time is taken for no run."""

import os
import shlex
import shutil
from pathlib import Path

from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.campaign.recorded import SUBMITTED

# The job gets the PATH that it would have had.
_SBATCH = """#!/bin/sh
rs_path=:$PATH:
case $rs_path in *:{own}:*)
    rs_path=${{rs_path%%:{own}:*}}:${{rs_path#*:{own}:}}
    rs_path=${{rs_path#:}}
    PATH=${{rs_path%:}}
    sbatch "$@" || exit
    touch {mark} 2>/dev/null
    exit 0
esac
exec {real} "$@"
"""


def watching_sbatch(run_folder: Path) -> dict[str, str]:
    """Return the PATH on which `sbatch` is a script that calls the real one and leaves a mark."""
    if not (real := shutil.which("sbatch")):
        return {}
    own = privacy.make_folder(run_folder / "bin")
    paths = {"own": own, "mark": run_folder / SUBMITTED, "real": real}
    text = _SBATCH.format(**{name: shlex.quote(str(path)) for name, path in paths.items()})
    privacy.write(own / "sbatch", os.fsencode(text))
    (own / "sbatch").chmod(0o700)
    return {"PATH": f"{own}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
