"""What the samples of a rank's GPU come to: its power, and what holds its clock back."""

from statistics import median
from typing import NamedTuple

from rankscope._pipeline.store.context import Counters

_BUSY = 0.1
_FEWEST_FOR_POWER = 5
# NVML's reasons for a lower clock.
_POWER_CAP, _HEAT_OR_BRAKE = 0x4, 0x8 | 0x20 | 0x40 | 0x80


class GpuReadings(NamedTuple):
    power_w: float | None
    busy: int
    """The readings of its clock while it worked."""
    clock_mhz: float
    top_clock_mhz: float
    capped: int
    braked: int


def readings_of(samples: Counters) -> GpuReadings | None:
    watts = [power for power in samples.gpu_power_w if power]
    columns = (samples.gpu_use_share, samples.gpu_clock_mhz, samples.gpu_reasons)
    busy = [
        (clock, int(reasons))
        for use, clock, reasons in zip(*columns, strict=False)
        if (use or 0) >= _BUSY and clock and reasons is not None
    ]
    if not (watts or busy):
        return None
    return GpuReadings(
        sum(watts) / len(watts) if len(watts) >= _FEWEST_FOR_POWER else None,
        len(busy),
        median(clock for clock, _ in busy) if busy else 0,
        max(filter(None, samples.gpu_top_clock_mhz), default=0),
        sum(bool(reasons & _POWER_CAP) for _, reasons in busy),
        sum(bool(reasons & _HEAT_OR_BRAKE) for _, reasons in busy),
    )
