"""Which runs are kept from the user's files, and the overlay's start and end in a job."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rankscope._base.wording import byte_size, counted
from rankscope._pipeline.campaign import plan as plans
from rankscope._pipeline.campaign.attempt import Attempt
from rankscope._pipeline.campaign.folder import capture_folder, run_folder
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.campaign.values import with_home
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.protection import build, sweep
from rankscope._pipeline.protection.overlay import Overlay, can_preload

_SIGNS_OF_MPI = ("mpi4py", "horovod", "mpirun", "mpiexec", "--mpi")
_LOCAL_FILE_SYSTEMS = ("xfs", "ext3", "ext4", "btrfs", "f2fs", "zfs")
_SWEEP_LIMIT_S = 60


def writable(plan: Plan) -> list[Path]:
    paths = (plan.workdir / with_home(path) for path in plan.campaign.writable)
    return [Path(os.path.realpath(path)) for path in paths]


def is_protected(plan: Plan) -> bool:
    """Return whether the runs' writes are diverted. A run to its end is the user's real job."""
    return (plan.verifies or plan.campaign.window.stop) and Path("/") not in writable(plan)


def deploy(folder: Path, plan: Plan) -> None:
    if is_protected(plan):
        build.deploy(capture_folder(folder))


def _can_be_fenced(plan: Plan, profiler: str) -> bool:
    """Return whether Landlock may be used."""
    # Landlock keeps one MPI rank from reading another's memory, and a tool from its own files.
    found = plan.program
    uses_mpi = any(map(found.shows, _SIGNS_OF_MPI))
    return not (found.style == "mpi" or plan.site.mpi or uses_mpi or PROFILERS[profiler].tool)


def _nodes(attempt: Attempt) -> int:
    return 1 if attempt.order().where == "local" else int(os.environ["SLURM_JOB_NUM_NODES"])


def _is_on_nfs(folder: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    return bool(mounts) and max(mounts[::-1], key=lambda m: len(m.mountpoint)).fstype[:3] == "nfs"


def _folders_on_own_disks() -> list[str]:
    """Return the folders where centres let a job stage data, such as /raid or /mnt/bb/USER."""
    user, job = os.environ.get("USER", ""), os.environ["SLURM_JOB_ID"]
    disks = [m.mountpoint for m in psutil.disk_partitions() if m.fstype in _LOCAL_FILE_SYSTEMS]
    parts = ("", user, job, f"{user}/{job}")
    return [
        f"{disk}/{part}" for disk in disks if disk != "/" for part in parts if Path(disk).is_dir()
    ]


def begin(attempt: Attempt) -> Overlay | None:
    """Write the `protect.sh` that every task reads. It is empty where writes are real."""
    name, folder = attempt.key[0], attempt.folder.parents[3]
    plan, overlay = plans.load(folder), Overlay(attempt.folder)
    if not is_protected(plan):
        overlay.script.touch()
        return None
    deploy(folder, plan)
    library = capture_folder(folder) / build.name()
    if not can_preload(library):
        build.library()
        library = build.cached()
    overlay.create(
        library,
        capture_folder(folder),
        plan.workdir,
        real=[attempt.ranks, plans.output_folder(folder, name), *writable(plan)],
        staging_dir=plan.site.staging_dir,
        disks=[] if plan.is_local else _folders_on_own_disks(),
        fenced=_can_be_fenced(plan, attempt.order().profiler),
        also_open=[run_folder(folder, name)],
        shares_nfs=_nodes(attempt) > 1 and _is_on_nfs(folder),
        campaign=folder.parents[1] if plan.verifies else folder,
    )
    return overlay


def end(attempt: Attempt, overlay: Overlay, completed: bool) -> None:
    """Clear up the overlay on every node, once all of the run's processes have ended."""
    nodes = _nodes(attempt)
    with suppress(OSError):
        sweep.local_storage(overlay, completed)
    if nodes > 1:
        srun = ["srun", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        options = ["--job-name=rankscope-sweep", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
        words = ["-I", "-m", sweep.__name__, str(attempt.folder), "completed" if completed else "-"]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*srun, *options, sys.executable, *words],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_SWEEP_LIMIT_S,
                check=False,
            )
    with suppress(OSError):
        sweep.shared_storage(overlay, completed)


def statement(folder: Path) -> list[str]:
    """Return a line on where the runs' writes are, unless they made none."""
    overlays = [Overlay(path) for path in sorted(folder.glob("runs/*/attempts/*"))]
    kept = [overlay.kept for overlay in overlays if overlay.kept.exists()]
    files = [
        path for root in kept for path in root.rglob("*") if path.is_symlink() or path.is_file()
    ]
    deletions = [overlay.deletions for overlay in overlays if overlay.deletions.exists()]
    if not (files or deletions):
        return []
    place = kept[0] if len(kept) == 1 else folder / "runs/*/attempts/*/files"
    size = byte_size(sum(path.lstat().st_size for path in files))
    wrote = f"What the script wrote is in {place} ({counted(len(files), 'file')}, {size})."
    return ["Your own files are as they were. " + (wrote if files else "The script only deleted.")]
