"""What the names of GPU kernels and runtime calls say, whichever profiler recorded them."""

import re

_COMMUNICATION = re.compile(
    "|".join(
        (
            r"^(void )?(\w+::|\(anonymous namespace\)::)*([nr]ccl|msccl)",
            r"^_Z\d+([nr]ccl|msccl)",
            r"nvshmem|rocshmem",
            r"deep_ep::|dpsk::ep::",
            r"cross_device_reduce",  # vLLM
            r"multimem_all_|(one|two)_shot_all_reduce",  # PyTorch's symmetric memory
        )
    )
)
_LAUNCH = re.compile(r"(cuda|cu|hip)\w*Launch\w*Kernel")


def is_communication(kernel: str) -> bool:
    return _COMMUNICATION.search(kernel) is not None


def is_launch(runtime_call: str) -> bool:
    """Graph launches are left out: a graph may hold no kernel."""
    return _LAUNCH.match(runtime_call) is not None
