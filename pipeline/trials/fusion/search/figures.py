"""Asks the device for its sizes, and measures its rates."""

import importlib
import platform
from functools import partial

import torch

from rankscope._base.aten.tiles import Cpu, Gpu, Product
from rankscope._pipeline.capture import cpu_peaks
from rankscope._pipeline.trials.fusion.graph import CannotRebuild
from rankscope._pipeline.trials.fusion.search.problem import Problem
from rankscope._pipeline.trials.fusion.stopwatch import interleave

_MOST_STREAM_BYTES = 96 << 20
_GPU_SIDE = 4096
_TRIES = 4


def of_cpu(product: Product) -> Cpu:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not (vectors := pick_vec_isa()):
        raise CannotRebuild("torch.compile finds no vector instructions here, or cannot compile")
    lanes, threads, sizes = (
        vectors.nelements(),
        torch.get_num_threads(),
        torch.cpu.get_capabilities(),
    )
    l1_bytes, l2_bytes = (sizes.get(f"{name}_cache_size") for name in ("l1d", "l2"))
    if not (l1_bytes and l2_bytes):
        raise CannotRebuild("PyTorch does not know the sizes of this CPU's caches")
    registers = 16 if platform.machine() == "x86_64" and lanes < 16 else 32
    # As much as the product touches, which may stay in L3.
    streamed = max(min(product.least_bytes, _MOST_STREAM_BYTES), 4 * threads * l2_bytes)
    # Threads that have just started may share a core for a while.
    flop_s = max(cpu_peaks.fp32_flop_s(torch) for _ in range(_TRIES))
    bytes_s = max(cpu_peaks.stream_bytes_s(torch, streamed // 8) for _ in range(_TRIES))
    return Cpu(threads, registers, lanes, l1_bytes, l2_bytes, flop_s, bytes_s)


def of_gpu(problem: Problem, product: Product) -> Gpu:
    # Triton gives these alike for CUDA and ROCm, and in more versions than PyTorch does.
    utils = importlib.import_module("triton.runtime").driver.active.utils
    limits = utils.get_device_properties(torch.cuda.current_device())
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    shared, is_amd = limits["max_shared_mem"], bool(torch.version.hip)
    # On AMD's GPUs one block may take all of a compute unit's.
    all_shared = shared if is_amd else getattr(device, "shared_memory_per_multiprocessor", shared)
    properties = {
        "computeMajor": device.major,
        "computeMinor": device.minor,
        "numSms": device.multi_processor_count,
        "warpSize": limits["warpSize"],
        "maxThreadsPerMultiprocessor": device.max_threads_per_multi_processor,
        "regsPerMultiprocessor": limits["max_num_regs"],
        "sharedMemPerBlockOptin": shared,
        "sharedMemPerMultiprocessor": all_shared,
    }
    clock_hz = 1e3 * limits["sm_clock_rate"]
    return Gpu(properties, is_amd, clock_hz, *_gpu_rates(problem, product))


def _gpu_rates(problem: Problem, product: Product) -> tuple[float, float]:
    """Time the library on a large product, and a copy. So a slice of a GPU gets its own rates."""
    # TF32 runs at half the rate of FP16.
    dtype = torch.float16 if problem.in_tf32 else problem.left.dtype
    square = torch.ones(_GPU_SIDE, _GPU_SIDE, dtype=dtype, device=problem.device)
    # Smaller copies would time their launch.
    size = min(max(product.least_bytes, _MOST_STREAM_BYTES // 4), 8 * _MOST_STREAM_BYTES)
    source, target = (square.new_ones(size // 2 // dtype.itemsize) for _ in range(2))
    calls = [partial(torch.mm, square, square), partial(target.copy_, source)]
    product_us, copy_us = map(min, interleave(calls, torch.cuda.synchronize, (2, 2)))
    return 2e6 * _GPU_SIDE**3 / product_us / (1 + problem.in_tf32), 1e6 * size / copy_us
