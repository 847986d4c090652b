"""Completes the lines that a user is told to write with the imports that they need."""

import re

_MODULES = ("datetime", "gc", "multiprocessing", "os", "re", "torch", "webdataset")
_FROM = {
    "collections": ["deque"],
    "concurrent.futures": ["ProcessPoolExecutor"],
    "pathlib": ["Path"],
    "nvidia.dali": ["pipeline_def"],
    "torch": ["nn"],
    "torch.distributed": ["init_process_group"],
    "torch.distributed.algorithms.ddp_comm_hooks": ["default_hooks"],
    "torch.distributed.device_mesh": ["init_device_mesh"],
    "torch.distributed.fsdp": ["fully_shard"],
    "torch.distributed.pipelining": ["ScheduleInterleaved1F1B"],
    "torch.nn.parallel": ["DistributedDataParallel"],
    "torch.utils.data": ["DataLoader", "DistributedSampler"],
}
_IMPORTS = {
    **{name: f"import {name}" for name in _MODULES},
    "torch.utils.checkpoint": "import torch.utils.checkpoint",
    "dist": "import torch.distributed as dist",
    "tf": "import tensorflow as tf",
    "hvd": "import horovod.torch as hvd",
    **{name: f"from {module} import {name}" for module, own in _FROM.items() for name in own},
}
_USED = re.compile(
    rf"(?<![\w./-])({'|'.join(map(re.escape, sorted(_IMPORTS, key=len, reverse=True)))})(?=[.(])"
)
_NOT_PYTHON = re.compile(r"(?:export|unset|srun|torchrun|from|import) |--")


def with_imports(change: str) -> str:
    lines = change.splitlines()
    code = (line.partition("#")[0] for line in lines if not _NOT_PYTHON.match(line))
    needed = {_IMPORTS[name] for line in code for name in _USED.findall(line)} - set(lines)
    return "\n".join([*sorted(needed, key=lambda line: (line.startswith("from"), line)), *lines])
