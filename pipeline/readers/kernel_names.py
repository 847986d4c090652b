"""What the names of GPU kernels and runtime calls say, whichever profiler recorded them."""

import re

_COLLECTIVE_LIBRARY = re.compile(
    r"(?:(?:void )?(?:\w+::|\(anonymous namespace\)::)*|_Z\d+)(?:[nr]ccl|msccl)"
)
_SIGNS_OF_COMMUNICATION = (
    *("nvshmem", "rocshmem", "deep_ep::", "dpsk::ep::"),
    "cross_device_reduce",  # vLLM
    *("multimem_all_", "one_shot_all_reduce", "two_shot_all_reduce"),  # PyTorch's symmetric memory
)
_LAUNCH = re.compile(r"(cuda|cu|hip)\w*Launch\w*Kernel")


def is_communication(kernel: str) -> bool:
    has_sign = any(map(kernel.__contains__, _SIGNS_OF_COMMUNICATION))
    return has_sign or _COLLECTIVE_LIBRARY.match(kernel) is not None


def is_launch(runtime_call: str) -> bool:
    """Return whether a call launches a kernel. A graph's launch does not: it may hold none."""
    return _LAUNCH.match(runtime_call) is not None
