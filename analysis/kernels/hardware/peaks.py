"""The most that a run's device can do: from the site, from devices.yaml, or measured on a CPU."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankscope._analysis.core.listings import listing
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import trace_of
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import Kind

Properties = Mapping[str, Any]
"""A GPU's properties, under the names in Kineto's `deviceProperties`."""

_SET_THEM = "the site file of `rankscope run` can give its peaks"
# A MIG slice, or a virtual GPU such as "L40S-12Q", has a part of the card or of its time.
_SLICE = re.compile(r"MIG|GRID|-\d{1,3}[ABCQ]$")


@dataclass(frozen=True)
class Peaks:
    device: str | None
    on_gpu: bool
    source: str | None = None
    tflop_s: Mapping[str, float] = field(default_factory=dict)
    """The rates for fp64, fp32, tf32, fp16, bf16, fp8, int8, fp64_matrix and fp32_matrix."""
    memory_gb_s: float | None = None
    reason: str | None = None
    """Why no peaks are known."""
    properties: Properties = field(default_factory=dict)

    def rate(self, precision: str | None, matrix: bool) -> float | None:
        """Return TFLOP/s. Outside matrix products, PyTorch computes small types in FP32."""
        if matrix:
            return self.tflop_s.get(f"{precision}_matrix") or self.tflop_s.get(precision or "")
        return self.tflop_s.get("fp64" if precision == "fp64" else "fp32")


NO_KERNELS = Peaks(None, True, reason="the job used a GPU, but no kernel was recorded")


def peaks_of(run: Run, ranks: list[Rank]) -> Peaks:
    """Return the peaks of one device of the given ranks."""
    if any(rank.count([Kind.KERNEL]) for rank in ranks):
        found = _of_gpus([gpu for rank in ranks for gpu in _gpus(rank)])
    elif any(rank.count([Kind.LAUNCH]) or rank.context.device_name for rank in ranks):
        return NO_KERNELS
    else:
        found = _of_cpus([rank.context.cpu_peaks for rank in ranks])
        if run.info.gpus:  # The site's peaks are those of the GPUs that stood idle.
            return found
    return _with_site(found, run.info.peaks)


def listed(gpu: Properties) -> Peaks:
    name = str(gpu.get("name") or "") or None
    unknown = Peaks(name, True, properties=gpu)
    if name is None:
        return replace(unknown, reason=f"the trace does not name its GPU; {_SET_THEM}")
    table = listing("kernels/hardware/devices.yaml")
    for entry in table["devices"]:
        if _fits(entry, name, gpu):
            source = f"{entry['model']}: {', '.join(table['sources'][s] for s in entry['source'])}"
            return Peaks(name, True, source, entry["tflop_s"], entry["memory_gb_s"], None, gpu)
    return replace(unknown, reason=f"no peaks are listed for this GPU or part of one; {_SET_THEM}")


def _fits(entry: Mapping[str, Any], name: str, gpu: Properties) -> bool:
    if _SLICE.search(name) or not re.search(entry["pattern"], name[:200], re.IGNORECASE):
        return False
    if "sms" in entry and gpu.get("numSms") not in (None, entry["sms"]):
        return False
    if "memory_gib" in entry:
        least, most = entry["memory_gib"]
        return bool(least <= (_positive(gpu.get("totalGlobalMem")) or 0) / 2**30 <= most)
    return True


def _gpus(rank: Rank) -> list[Properties]:
    """List the GPUs that a rank used. A trace also names those that only drive a screen."""
    gpus: list[Properties] = [gpu for part in rank.parts for gpu in part.header.devices]
    if len({str(gpu.get("name")) for gpu in gpus}) > 1:
        with trace_of(rank) as trace:
            used = np.unique(trace.events.load([Kind.KERNEL], "device")["device"]).tolist()
        gpus = [gpu for gpu in gpus if gpu.get("id") in used]
    return gpus or [{"name": name} for name in filter(None, [rank.context.device_name])]


def _of_gpus(gpus: list[Properties]) -> Peaks:
    names = sorted({str(gpu.get("name")) for gpu in gpus})
    distinct = {(str(gpu.get("name")), str(gpu.get("numSms"))): gpu for gpu in gpus}
    found = list(map(listed, distinct.values()))
    if len(found) > 1 and (len({peaks.source for peaks in found}) > 1 or not found[0].source):
        return Peaks(", ".join(names), True, reason="the ranks ran on different GPUs")
    return found[0] if found else listed({})


def _of_cpus(measured: list[Any]) -> Peaks:
    """Take the best of the ranks, since interference can only lower a measurement."""
    best: dict[str, float] = {}
    for rates in measured:
        for key, value in rates.items() if isinstance(rates, dict) else ():
            if (rate := _positive(value)) and key.endswith(("_tflop_s", "_gb_s")):
                best[key] = max(rate, best.get(key, 0))
    if not best:
        reason = "a CPU's peaks are measured only when `rankscope run` stops a job early"
        return Peaks("CPU", False, reason=reason)
    return _with_rates(Peaks("CPU", False), best, "measured, with a rank's own threads")


def _with_site(found: Peaks, site: Mapping[str, float]) -> Peaks:
    if not site:
        return found
    kept = {
        precision: rate
        for precision, rate in found.tflop_s.items()
        if precision != "fp64_matrix" or "fp64_tflop_s" not in site
    }
    source = "the site file" + (f", and for the rest {found.source}" if found.source else "")
    return _with_rates(replace(found, tflop_s=kept), site, source)


def _with_rates(peaks: Peaks, rates: Mapping[str, float], source: str) -> Peaks:
    own = {k.removesuffix("_tflop_s"): rate for k, rate in rates.items() if k.endswith("_tflop_s")}
    bandwidth = rates.get("memory_gb_s", peaks.memory_gb_s)
    return replace(
        peaks, source=source, tflop_s={**peaks.tflop_s, **own}, memory_gb_s=bandwidth, reason=None
    )


def _positive(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 < value < math.inf else None
