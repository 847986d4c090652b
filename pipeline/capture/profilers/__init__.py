"""The profilers that a run can be made under. A new one is a file here, and a line below."""

from . import callgrind, cprofile, gprof, nsys, perf, rocprof, torch_profiler, vtune
from .description import Profiler

PROFILERS = {
    profiler.name: profiler
    for profiler in (
        torch_profiler.PROFILER,
        nsys.PROFILER,
        rocprof.PROFILER,
        perf.PROFILER,
        perf.BESIDE_TORCH,
        vtune.PROFILER,
        gprof.PROFILER,
        cprofile.PROFILER,
        callgrind.PROFILER,
        Profiler("none"),
    )
}
