"""One name for each communication operation, whatever a library calls it."""

import re
from functools import lru_cache

UNKNOWN = "unknown"
UNNAMED = "unnamed"
"""RCCL runs every operation in one kernel. In a trace of nothing else, this stands for each."""
POINT_TO_POINT = frozenset({"send", "recv"})

SYNCHRONISING = frozenset(
    {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier", UNNAMED}
)
"""No rank can finish these before every rank has started. A broadcast's root can."""

SAME_SIZE_EVERYWHERE = frozenset(
    {"all_reduce", "reduce_scatter", "broadcast", "reduce", "send", "recv"}
)

# In order: the first that is found in a name, lowered and without underscores, decides.
_SPELLINGS = (
    ("neighbor", "neighbor_exchange"),
    ("^mpi:?i?(ex)?scan", "scan"),
    ("allreduce|crossdevicereduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("reducescatter", "reduce_scatter"),
    ("alltoall|all2all", "all_to_all"),
    ("broadcast|bcast", "broadcast"),
    ("barrier", "barrier"),
    ("sendrecv|coalesced", "send_recv"),
    ("send", "send"),
    ("recv", "recv"),
    ("gather", "gather"),
    ("scatter", "scatter"),
    ("reduce", "reduce"),
)

# As Kineto writes them: C++ type names in `Input type`, scalar type names in `dtype`.
_ELEMENT_BYTES = {
    1: "bool|byte|char|signed char|unsigned char|float8.*|float4.*|q?u?int8",
    2: "half|bfloat16|short|short int|short unsigned int|unsigned short|u?int16",
    4: "float|int|unsigned int|complexhalf|complex<c10::half>|q?u?int32",
    8: "double|long|long int|long long|long unsigned int|complexfloat|complex<float>|u?int64",
    16: "complexdouble|complex<double>",
}


@lru_cache(maxsize=4096)
def operation(name: str) -> str:
    bare = re.split("[(<]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    plain = bare.lower().replace("_", "")
    return next((op for pattern, op in _SPELLINGS if re.search(pattern, plain)), UNKNOWN)


@lru_cache(maxsize=256)
def element_bytes(dtype: str) -> int | None:
    plain = dtype.lower().removeprefix("c10::")
    sizes = (size for size, names in _ELEMENT_BYTES.items() if re.fullmatch(names, plain))
    return next(sizes, None)
