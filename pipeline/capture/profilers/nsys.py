"""Nsight Systems. An NVTX range starts and ends the collection, so it needs no GPU."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

from ..imports import after_import
from .description import Profiler, Tool, ToolRequest, ToolShell
from .ranges import WINDOW, RangedProfile

# A report holds the environment that nsys was started in, so it gets only what it needs.
_VISIBLE = (
    "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "LANG", "LC_*", "LD_*", "PYTHONPATH", "NSYS_*",
    "CUDA_*", "NVTX_*", "RANK", "LOCAL_RANK", "WORLD_SIZE", "PMI_RANK", "PMI_SIZE", "PMI_FD",
    "OMPI_COMM_WORLD_*", "SLURM_JOB_ID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS",
)  # fmt: skip

# Without the second variable, a job in which only some ranks are traced may hang.
# By default, newer versions leave out a CUDA graph's kernels and what each stream waits for.
# Older ones refuse the options that bring them back.
_BEFORE = """\
export NSYS_NVTX_PROFILER_REGISTER_ONLY=0 NSYS_MPI_STORE_TEAMS_PER_RANK=1
rs_help=$(nsys profile --help 2>/dev/null </dev/null)
rs_graphs= rs_events=
case $rs_help in *--cuda-graph-trace=*) rs_graphs=--cuda-graph-trace=node ;; esac
if printf %s "$rs_help" | grep -A 3 -e --cuda-event-trace= | grep -q "'auto'"; then
    rs_events=--cuda-event-trace=auto
fi
rs_mpi="""

# The two families have different ABIs, and tracing one as the other would crash the program.
_WHICH_MPI = """
rs_file=$(command -v -- "$1")
rs_mpirun=${rs_file%/*}/mpirun
[ -x "$rs_mpirun" ] || rs_mpirun=mpirun
if grep -qsE 'libmpi\\.so\\.12|libmpich|libmpi_(cray|gnu|intel|nvidia)' "$rs_file"; then
    rs_mpi=mpich
elif grep -qsE 'libmpi\\.so\\.[248]0' "$rs_file"; then
    rs_mpi=openmpi
else
    case $("$rs_mpirun" --version 2>&1) in
        *HYDRA* | *"Intel(R) MPI"*) rs_mpi=mpich ;;
        *"Open MPI"* | *OpenRTE*) rs_mpi=openmpi ;;
    esac
fi"""

_COLLECT = """\
if [ -s "$rs_work/report.nsys-rep" ]; then
    set -- --type sqlite --quiet true --force-overwrite true \\
        --output "$rs_work/report.sqlite" "$rs_work/report.nsys-rep"
    # NCCL's sizes and communicators are in the JSON, which not every version can export.
    { nsys export --include-json true "$@" || nsys export "$@"; } &&
        rs_deliver "$rs_work/report.sqlite" nsys.sqlite
    rs_keep "$rs_work/report.nsys-rep" nsys-rep
elif [ -s "$rs_work/report.qdstrm" ]; then
    rs_keep "$rs_work/report.qdstrm" qdstrm
    rs_why="This nsys lacks its importer, so there is only a .qdstrm file, in raw/."
fi"""


def _shell(request: ToolRequest) -> ToolShell:
    # By default the end of the range would kill the program.
    window = f"--capture-range=nvtx --nvtx-capture={WINDOW} --capture-range-end=stop"
    traces_mpi = request.uses_mpi and not request.gives("t", "trace")
    return ToolShell(
        before=_BEFORE + _WHICH_MPI * request.uses_mpi,
        prefix=[
            "nsys profile",
            request.default('--trace="cuda,nvtx,osrt${rs_mpi:+,mpi}"', "t", "trace"),
            request.default("${rs_mpi:+--mpi-impl=$rs_mpi}", "mpi-impl")
            if traces_mpi or any("mpi" in word for word in request.options)
            else "",
            request.default("$rs_graphs", "cuda-graph-trace"),
            request.default("$rs_events", "cuda-event-trace"),
            request.default("--cpuctxsw=none", "cpuctxsw"),
            request.default("--wait=primary", "wait"),
            "" if request.native else window,
            '--kill=none --force-overwrite=true --output="$rs_work/report"',
            shlex.join(request.options),
        ],
        collect=_COLLECT,
        visible=_VISIBLE,
    )


class Nsys(RangedProfile):
    no_operators = (
        "Without CUDA, torch cannot name its operators to nsys. The torch profiler shows them."
    )
    # nsys honours the trigger once, so a profile that is given up leaves it on for the next.
    _collection: ClassVar[str] = "waiting"

    @staticmethod
    def at_start() -> None:
        """Load MPI globally: nsys looks for it among the global symbols, and crashes otherwise."""
        flags = sys.getdlopenflags()
        after_import(
            {
                "mpi4py": lambda _: sys.setdlopenflags(flags | os.RTLD_GLOBAL),
                "mpi4py.MPI": lambda _: sys.setdlopenflags(flags),
            }
        )

    def prepare(self, device: Any) -> None:
        """Start collecting now: nsys takes a second or so, and not equally long on all ranks."""
        from .. import nvtx

        if Nsys._collection == "over":
            raise OSError("nsys had already profiled the script's start. Set `step_source`")
        self._ranges, self._device = nvtx.connect(), device
        super().prepare(device)
        if Nsys._collection == "waiting":
            Nsys._collection = "on"
            self._ranges.push(WINDOW)

    def _names_operators(self, torch: Any) -> bool:
        return bool(torch.version.cuda)

    def _end_collection(self, keep: bool) -> None:
        if keep:
            Nsys._collection = "over"
            self._ranges.pop()  # Returns when the report is written.


def _remove_environments(export: Path) -> None:
    """Erase the /proc/PID/environ that nsys 2026.1 saves of every process that it may read."""
    import sqlite3

    # Parallel file systems may have no locks, and nobody else has the file open yet.
    try:
        with closing(sqlite3.connect(f"{export.resolve().as_uri()}?nolock=1", uri=True)) as file:
            file.execute("UPDATE StringIds SET value = '' WHERE instr(CAST(value AS BLOB), x'00')")
            file.commit()
            file.execute("VACUUM")  # Unused parts of pages hold copies.
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


PROFILER = Profiler(
    "nsys",
    "nsys.sqlite",
    Nsys,
    Tool(
        "nsys",
        "Load the module of Nsight Systems or of CUDA, or put its folder on PATH.",
        _shell,
        own_options=(
            *("o", "output", "f", "force-overwrite", "kill", "n", "inherit-environment"),
            *("c", "capture-range", "capture-range-end", "p", "nvtx-capture"),
        ),
        collects_early=True,
        without_secrets=_remove_environments,
        # On a busy node its agent now and then crashes at once: "Connection to Agent lost".
        start_tries=3,
    ),
    traces=True,
)
