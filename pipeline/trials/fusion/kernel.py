"""Generates the fused kernel of one chain, checks it, and times it."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch._inductor.utils import run_and_get_code

from rankscope._base.aten.chain import OperatorChain
from rankscope._base.wording import counted
from rankscope._pipeline.trials.fusion import agreement
from rankscope._pipeline.trials.fusion.graph import (
    DTYPES,
    CannotRebuild,
    Limits,
    Rebuilt,
    first_line,
    random_inputs,
    rebuild,
)
from rankscope._pipeline.trials.fusion.stopwatch import PairedTimes, compare, interleave
from rankscope.errors import RankscopeError

_MOST_FLOPS = {"cpu": 5e9, "cuda": 1e13}
_GENERATED = re.compile(r"async_compile\.(cpp|triton)")


@dataclass(frozen=True)
class KernelOutcome:
    verdict: str
    """That of the comparison, or `wrong`, `failed` or `not tried`."""
    notes: tuple[str, ...]
    comparison: PairedTimes | None = None
    source: str | None = None


def choose_device(wanted: str | None) -> str:
    """Return the device to compile for, if its compiler is there. ROCm's is also called `cuda`."""
    device = wanted or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        raise RankscopeError("PyTorch sees no GPU here. Run on a GPU node, or give --device cpu.")
    if device == "cuda" and not importlib.util.find_spec("triton"):
        raise RankscopeError("torch.compile needs Triton on a GPU. Install it: pip install triton.")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if device == "cpu" and not shutil.which(compiler):
        raise RankscopeError(
            f"torch.compile needs a C++ compiler, and {compiler} was not found. "
            "Install one or load its module, and name it in CXX."
        )
    return device


def describe(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return counted(torch.get_num_threads(), "CPU thread")


def finisher(device: str) -> Callable[[], object]:
    """Return a function that waits for the device."""
    return torch.cuda.synchronize if device == "cuda" else lambda: None


def try_chain(
    chain: OperatorChain, device: str, most_bytes: float, announce: Callable[[], None]
) -> KernelOutcome:
    limits = Limits(most_bytes, _MOST_FLOPS[device])
    with torch.no_grad():
        try:
            rebuilt = rebuild(chain, limits)
            inputs, expected = _telling_inputs(rebuilt, device)
        except CannotRebuild as reason:
            return KernelOutcome("not tried", (str(reason),))
        announce()
        try:
            return _measure(chain, limits, rebuilt, inputs, expected, device)
        except Exception as error:  # Compilers fail in many ways, and the next chain may work.
            return KernelOutcome("failed", (f"torch.compile failed: {first_line(error)}",))


def _telling_inputs(rebuilt: Rebuilt, device: str) -> tuple[list[torch.Tensor], agreement.Results]:
    """Make random inputs, of both signs if the chain allows, since else a ReLU does nothing."""
    for positive in (False, True):
        try:
            inputs = random_inputs(rebuilt, device, positive=positive)
            results = rebuilt.function(*inputs)
        except (RuntimeError, ValueError, IndexError, MemoryError) as error:
            raise CannotRebuild(f"it does not run here: {first_line(error)}") from None
        if agreement.is_telling(results):
            return inputs, results
    raise CannotRebuild("on random inputs it gives mostly NaN or infinity, so it cannot be checked")


def _measure(
    chain: OperatorChain,
    limits: Limits,
    rebuilt: Rebuilt,
    inputs: list[torch.Tensor],
    expected: agreement.Results,
    device: str,
) -> KernelOutcome:
    # Only with autotuning does Inductor write a product of its own, which can take an epilogue.
    tunes = chain.is_epilogue and device == "cuda"
    torch.compiler.reset()
    fused = torch.compile(
        rebuilt.function,
        fullgraph=True,
        dynamic=False,
        mode="max-autotune-no-cudagraphs" if tunes else None,
    )
    results, sources = run_and_get_code(fused, *inputs)
    generated, notes = "\n".join(sources), rebuilt.notes
    if not generated:
        return KernelOutcome("failed", ("torch.compile generated nothing: is it switched off?",))
    if not _GENERATED.search(generated):
        notes += ("the compiler kept the library's kernels",)
    elif chain.is_epilogue and not tunes:
        notes += ("on a CPU the product stays the library's, and only what follows it is fused",)
    source = f"# Eager:\n{rebuilt.function.code.strip()}\n\n# Fused:\n{generated}"

    def exact() -> agreement.Results:
        doubles = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]
        wide: agreement.Results = rebuild(chain, limits, widened=True).function(*doubles)
        return wide

    tensors = (*rebuilt.inputs, *(link.result for link in chain.links if link.result))
    within = agreement.tolerance(DTYPES[tensor.dtype] for tensor in tensors)
    if tunes:  # Either side may multiply in TF32, which has the digits of a half.
        within = max(within, agreement.tolerance([torch.float16]))
    if not agreement.agree(expected, results, within, exact):
        return KernelOutcome(
            "wrong", ("its results differ from the eager ones", *notes), None, source
        )
    calls = [partial(function, *inputs) for function in (rebuilt.function.forward, fused)]
    comparison = compare(*interleave(calls, finisher(device)))
    return KernelOutcome(comparison.verdict, notes, comparison, source)
