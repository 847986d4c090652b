"""The kernel is the reference: the same operations run in a twin of the tree, unprotected."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.snapshots import snapshot

OPERATIONS = [sys.executable, Path(__file__).with_name("operations.py")]
SEEDS = [str(seed) for seed in range(int(os.environ.get("RANKSCOPE_TEST_SEEDS", 120)))]


@pytest.mark.parametrize("case", ["plain", "hard links", "writable", "as on NFS"])
def test_operations_give_the_kernels_results_and_leave_the_tree_alone(protect, tmp_path, case):
    writable, plant = (
        case == "writable" and "b",
        "plant-linked" if case == "hard links" else "plant",
    )
    home, twin = tmp_path / "home", tmp_path / "twin"
    seeds = SEEDS if case == "plain" else SEEDS[: len(SEEDS) // 3]
    for folder in (home, twin):
        folder.mkdir()
        subprocess.run([*OPERATIONS, plant, *seeds], cwd=folder, check=True)
    real = [home / seed / "root" / writable for seed in seeds if writable]
    # Where `b` is a link, the setting stands for its target, which the test cannot exempt.
    real = [path for path in real if not path.is_symlink()]
    protected = protect(real, fenced=not writable, shares_nfs=case == "as on NFS")

    def guarded():
        found = snapshot(home).items()
        exempt = [f"{path.relative_to(home)}/" for path in real]
        parents = {str(path.parent.relative_to(home)) for path in real}
        return {k: v for k, v in found if k not in parents and not f"{k}/".startswith((*exempt,))}

    before = guarded()
    expected = json.loads(subprocess.check_output([*OPERATIONS, "play", *seeds], cwd=twin))
    results = json.loads(protected.run(*OPERATIONS, "play", *seeds))

    for seed in seeds:
        for step, (result, wanted) in enumerate(zip(results[seed], expected[seed], strict=True)):
            assert result == wanted, f"seed {seed}, step {step}"
    protected.end()
    assert guarded() == before
    succeeded = {row[0] for rows in results.values() for row in rows[:-1] if row[3] is None}
    assert {"write", "rename", "rmtree", "link", "symlink", "unlink", "fchmod"} <= succeeded
