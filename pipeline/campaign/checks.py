"""What `rankscope doctor` looks at. Each check tries the real thing, in a process of its own."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from rankscope._pipeline.campaign import inherited, sites
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.profilers.description import Tool
from rankscope._pipeline.protection import build
from rankscope._pipeline.slurm import controller
from rankscope.errors import RankscopeError

Verdict = tuple[bool, str]
"""Whether it works; and what was found, or else how to get it."""

_TORCH = """
import torch, torch.distributed as d
backends = [b for b in ("gloo", "nccl", "mpi") if d.is_available() and d.is_backend_available(b)]
kineto = "with Kineto" if torch.autograd.kineto_available() else "no Kineto, so no GPU traces"
print(f"{torch.__version__}, {kineto}; backends: {', '.join(backends) or 'none'}")
"""
_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(" ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split()))
"""


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def _python(code: str, remedy: str) -> Verdict:
    found = _output(sys.executable, "-P", "-c", code)
    return found is not None, remedy if found is None else found


def _reports() -> Verdict:
    found = f"rankscope {version('rankscope')} on Python {sys.version.split()[0]}"
    code = f"import dask, h5py, pandas, plotly; print({found!r})"
    return _python(code, "a library does not import. Reinstall rankscope.")


def _torch() -> Verdict:
    remedy = "needed for the demo; your own training may use another environment. pip install torch"
    return _python(_TORCH, remedy)


def _gpus() -> Verdict:
    if found := _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"):
        return True, f"{len(found.splitlines())} x {found.splitlines()[0]}"
    if _output("rocm-smi", "--showid"):
        return True, "rocm-smi answers"
    return False, "none here, as on most login nodes. Local runs use the CPU."


def _slurm() -> Verdict:
    if not shutil.which("sbatch"):
        return False, "sbatch is not on PATH, so runs are local. Use a cluster's login node."
    if not (cluster := controller.cluster_name()):
        return False, "installed, but its controller does not answer. Give --site local."
    accounting = "with" if _output("sacct", "-nX", "--starttime=now") is not None else "without"
    plugins = (_output("srun", "--mpi=list") or "").split()
    usable = [name for name in ("pmi2", "pmix", "cray_shasta") if name in plugins]
    return (
        True,
        f"cluster {cluster}, {accounting} accounting; MPI: {', '.join(usable) or 'unknown'}",
    )


def _mpi() -> Verdict:
    works, detail = _python(_MPI, "needed only by MPI programs. pip install mpi4py mpich")
    path = f"{inherited.own_programs()}:{os.environ.get('PATH', '')}"
    if works and not shutil.which("mpirun", path=path):
        detail += "; no mpirun, so only under srun"
    return works, detail


def _horovod() -> Verdict:
    code = "import horovod, horovod.torch; print(horovod.__version__)"
    return _python(code, "needed only by Horovod programs. Run tools/install-horovod in a clone.")


def _containers() -> Verdict:
    found = [name for name in ("apptainer", "singularity", "shifter") if shutil.which(name)]
    if "--container-image" in (_output("srun", "--help") or ""):
        found.append("pyxis")
    return bool(found), ", ".join(found) or "needed only with `container`. Try `module avail`."


def _tool(name: str, tool: Tool) -> Verdict:
    if not (found := shutil.which(tool.program)):
        return False, f"needed only by --profiler {name}. {tool.remedy}"
    if (said := _output(found, "--version")) is None:
        return False, f"{found} does not run. {tool.remedy}"
    if problem := tool.trial([]):
        return False, problem
    return True, said.partition("\n")[0] or found


def _protection() -> Verdict:
    try:
        build.library()
    except RankscopeError as error:
        return False, str(error)
    return True, "the library that keeps runs from changing your files is built"


def _sites() -> Verdict:
    return True, f"{', '.join(sorted(sites.known()))}; the default here is {sites.default_name()}"


CHECKS: dict[str, Callable[[], Verdict]] = {
    "reports": _reports,
    "protection": _protection,
    "PyTorch": _torch,
    "GPUs": _gpus,
    "Slurm": _slurm,
    "MPI": _mpi,
    "Horovod": _horovod,
    "container": _containers,
    **{
        name: partial(_tool, name, profiler.any_tool)
        for name, profiler in PROFILERS.items()
        if profiler.any_tool and profiler.parts == [name]
    },
    "sites": _sites,
}
