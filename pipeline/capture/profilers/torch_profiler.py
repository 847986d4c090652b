"""torch.profiler, which runs inside the rank."""

from ..kineto import Kineto
from .description import Profiler

PROFILER = Profiler("torch", "trace.json.gz", Kineto, traces=True)
