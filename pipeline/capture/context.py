"""Facts about a rank that explain its speed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from .clock import on_gpu

_LIBRARIES = (
    "torch",
    "numpy",
    "horovod",
    "mpi4py",
    "deepspeed",
    "accelerate",
    "transformers",
    "lightning",
    "pytorch_lightning",
    "gymnasium",
    "gym",
    "torchrl",
    "trl",
    "verl",
)

# Whole names, never prefixes: SLURM_JWT and NCCL_MY_TOKEN share theirs with harmless variables.
_ALLOWED = """
    RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK RANKSCOPE_RANKS_PER_SAMPLE
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES CUDA_LAUNCH_BLOCKING
    CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_ORDER CUDA_MODULE_LOADING NVIDIA_TF32_OVERRIDE
    PYTORCH_CUDA_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF PYTORCH_ALLOC_CONF TORCH_DISTRIBUTED_DEBUG
    TORCH_NCCL_BLOCKING_WAIT TORCH_NCCL_ASYNC_ERROR_HANDLING TORCH_NCCL_HIGH_PRIORITY
    OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND OMP_WAIT_POLICY MKL_NUM_THREADS OPENBLAS_NUM_THREADS
    KMP_AFFINITY KMP_BLOCKTIME GOMP_CPU_AFFINITY GLOO_SOCKET_IFNAME
    NCCL_ALGO NCCL_PROTO NCCL_DEBUG NCCL_NET NCCL_SOCKET_IFNAME NCCL_SOCKET_NTHREADS
    NCCL_NSOCKS_PERTHREAD NCCL_IB_DISABLE NCCL_IB_HCA NCCL_IB_QPS_PER_CONNECTION NCCL_P2P_DISABLE
    NCCL_P2P_LEVEL NCCL_SHM_DISABLE NCCL_NET_GDR_LEVEL NCCL_CROSS_NIC NCCL_BUFFSIZE
    NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_NVLS_ENABLE NCCL_COLLNET_ENABLE
    HOROVOD_FUSION_THRESHOLD HOROVOD_CYCLE_TIME HOROVOD_CACHE_CAPACITY HOROVOD_AUTOTUNE
    HOROVOD_HIERARCHICAL_ALLREDUCE HOROVOD_NUM_NCCL_STREAMS
    FI_PROVIDER FI_MR_CACHE_MONITOR UCX_TLS UCX_NET_DEVICES MPICH_GPU_SUPPORT_ENABLED
    SLURM_JOB_ID SLURM_STEP_ID SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_NUM_NODES
    SLURM_NTASKS SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE
    SLURM_CPU_BIND_TYPE SLURM_GPUS_ON_NODE SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_RESTART_COUNT
"""
_PLAIN_VALUE = re.compile(r"[\w ,.:=^+{}()\[\]-]{0,512}")


def describe(device: Any) -> dict[str, Any]:
    context: dict[str, Any] = {
        "cpu_count": os.cpu_count(),
        "versions": _versions(),
        "environment": allowed_environment(os.environ),
    }
    if hasattr(os, "sched_getaffinity"):
        context["cpu_affinity"] = sorted(os.sched_getaffinity(0))
    # The inter-op count is left out, because asking for it can fix it for good.
    if (torch := sys.modules.get("torch")) and device is not None:
        context["torch_threads"] = torch.get_num_threads()
        context["device"] = str(device)
        if on_gpu(device):
            context["device_name"] = torch.cuda.get_device_name(device)
    return context


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    values = {name: environment[name] for name in _ALLOWED.split() if name in environment}
    return {name: value for name, value in values.items() if _PLAIN_VALUE.fullmatch(value)}


def _versions() -> dict[str, str]:
    found = {"python": sys.version.split()[0], "kernel": os.uname().release}
    for name in _LIBRARIES:
        found[name] = getattr(sys.modules.get(name), "__version__", "")
    for name in ("cuda", "hip"):
        found[name] = getattr(sys.modules.get("torch.version"), name, "")
    return {name: str(version) for name, version in found.items() if version}
