"""Use, power, clock and memory of a rank's own GPU, from NVML, or AMD SMI and its driver."""

from __future__ import annotations

import _thread
import functools
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

INTERVAL_S = 5.0
NVML = "libnvidia-ml.so.1"
PCI_DEVICES = Path("/sys/bus/pci/devices")
_SM_CLOCK = 1
_AMD_FILES = (
    ("gpu_use_share", "gpu_busy_percent", 100),
    ("gpu_power_w", "hwmon/*/power1_average", 1e6),
    ("gpu_power_w", "hwmon/*/power1_input", 1e6),  # from the MI300 on
    ("gpu_memory_bytes", "mem_info_vram_used", 1),
)
POWER_CAP, HEAT = 0x4, 0x20
"""Two of NVML's reasons for a lower clock, in which AMD's are given too."""
_AMD_VIOLATIONS = {
    "active_ppt_pwr": POWER_CAP,
    **{f"active_{part}_thrm": HEAT for part in ("prochot", "socket", "vr", "hbm")},
}

Reading = dict[str, float]


class GpuSampler:
    """Reads a GPU now and then. `properties` is what torch.cuda.get_device_properties gave."""

    def __init__(self, properties: Any) -> None:
        self._properties = properties
        self._reading: Reading = {}
        self._due = 0.0

    def refresh(self) -> None:
        # A driver can take seconds, and ranks may be waiting for the calling thread's bid.
        if time.monotonic() >= self._due:
            self._due = float("inf")
            _thread.start_new_thread(self._read, ())

    def take(self) -> Reading:
        """Return the latest reading, only once, so that none is passed off as a later one."""
        reading, self._reading = self._reading, {}
        return reading

    def _read(self) -> None:
        with suppress(Exception):
            self._reading = read_gpu(self._properties)
            if self._reading:
                self._due = time.monotonic() + INTERVAL_S


def read_gpu(properties: Any) -> Reading:
    """Read the GPU with that PCI address or UUID, since drivers number GPUs unlike CUDA."""
    return _read_amd(properties) or _read_nvidia(str(getattr(properties, "uuid", "")))


def pci_folder(properties: Any) -> Path:
    parts = [getattr(properties, f"pci_{part}_id", -1) for part in ("domain", "bus", "device")]
    return PCI_DEVICES / "{:04x}:{:02x}:{:02x}.0".format(*parts)


def _read_amd(properties: Any) -> Reading:
    folder, reading = pci_folder(properties), {}
    for name, pattern, per_unit in _AMD_FILES:
        for path in folder.glob(pattern):
            with suppress(OSError, ValueError):
                reading[name] = int(path.read_text()) / per_unit
    # A ROCm build of torch imports it where it works. Elsewhere, its import prints errors.
    if reading and (smi := sys.modules.get("amdsmi")):
        with suppress(Exception):
            reading |= _amd_clocks(smi, _amd_gpu(smi, folder.name))
    return reading


@functools.cache
def _amd_gpu(smi: Any, address: str) -> Any:
    smi.amdsmi_init()
    return smi.amdsmi_get_processor_handle_from_bdf(address)


def _amd_clocks(smi: Any, gpu: Any) -> Reading:
    """Read the clock and why it is low. What a GPU does not report is `N/A`."""
    clock = smi.amdsmi_get_clock_info(gpu, smi.AmdSmiClkType.GFX)
    reading = {"gpu_clock_mhz": clock.get("clk"), "gpu_top_clock_mhz": clock.get("max_clk")}
    flags: dict[str, Any] = {}
    with suppress(Exception):  # GPUs before the MI300 count no violations.
        flags = smi.amdsmi_get_violation_status(gpu)
    if not any(isinstance(flags.get(name), int) for name in _AMD_VIOLATIONS):
        # This tells no reason, so it passes for the harmless one.
        flags = {"active_ppt_pwr": smi.amdsmi_get_gpu_metrics_info(gpu).get("throttle_status")}
    if known := [name for name in _AMD_VIOLATIONS if isinstance(flags.get(name), int)]:
        reading["gpu_reasons"] = sum({_AMD_VIOLATIONS[name] for name in known if flags[name]})
    return {name: value for name, value in reading.items() if isinstance(value, int)}


def _read_nvidia(uuid: str) -> Reading:
    import ctypes

    nvml, gpu = _nvml(NVML), ctypes.c_void_p()
    count, milliwatts = ctypes.c_uint(), ctypes.c_uint()
    percents, memory = (ctypes.c_uint * 2)(), (ctypes.c_ulonglong * 3)()
    # Each call returns 0 on success. Old versions of torch give no UUID.
    if uuid:
        name = f"GPU-{uuid.removeprefix('GPU-')}".encode()
        nvml.nvmlDeviceGetHandleByUUID(name, ctypes.byref(gpu))
    elif nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0 and count.value == 1:
        nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu))
    reading: Reading = {}
    if gpu and nvml.nvmlDeviceGetUtilizationRates(gpu, percents) == 0:
        reading["gpu_use_share"] = percents[0] / 100
    if gpu and nvml.nvmlDeviceGetPowerUsage(gpu, ctypes.byref(milliwatts)) == 0:
        reading["gpu_power_w"] = milliwatts.value / 1000
    if gpu and nvml.nvmlDeviceGetMemoryInfo(gpu, memory) == 0:
        reading["gpu_memory_bytes"] = memory[2]  # after the total and the free bytes
    return reading | (_nvidia_clocks(nvml, gpu) if gpu else {})


def _nvidia_clocks(nvml: Any, gpu: Any) -> Reading:
    import ctypes

    reading: Reading = {}
    megahertz, reasons = ctypes.c_uint(), ctypes.c_ulonglong()
    for name, call in (("gpu_clock_mhz", "ClockInfo"), ("gpu_top_clock_mhz", "MaxClockInfo")):
        if getattr(nvml, f"nvmlDeviceGet{call}")(gpu, _SM_CLOCK, ctypes.byref(megahertz)) == 0:
            reading[name] = megahertz.value
    # Drivers before 535 have only the second name, and CUDA 14 has only the first.
    names = (f"nvmlDeviceGetCurrentClocks{kind}Reasons" for kind in ("Event", "Throttle"))
    call_for_reasons = next(getattr(nvml, name) for name in names if hasattr(nvml, name))
    if call_for_reasons(gpu, ctypes.byref(reasons)) == 0:
        reading["gpu_reasons"] = reasons.value
    return reading


@functools.cache
def _nvml(library: str) -> Any:
    import ctypes

    nvml = ctypes.CDLL(library)
    nvml.nvmlInit_v2()
    return nvml
