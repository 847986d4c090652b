import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rankscope._pipeline.capture import gpu_sampler, sampler
from rankscope._pipeline.capture.context import allowed_environment
from rankscope._pipeline.capture.gpu_sampler import read_gpu
from rankscope._pipeline.store.context import convert_context

SECRETS = ["SLURM_JWT", "NCCL_API_TOKEN", "OMP_PASSWORD", "HOROVOD_SECRET_KEY", "HF_TOKEN"]


@pytest.fixture(scope="module")
def job(capture, tmp_path_factory):
    staging = tmp_path_factory.mktemp("node")
    variables = {"NODE_DISK": str(staging), **dict.fromkeys(SECRETS, "hunter2")}
    job = capture("single.py", "pauses", env=variables, staging_dir="$NODE_DISK/job")
    assert list((staging / "job").iterdir()) == []
    return job


def test_no_secret_reaches_the_record_or_the_trace(job):
    assert job.record()["context"]["environment"]["OMP_NUM_THREADS"] == "1"
    assert "hunter2" not in json.dumps([job.record(), job.trace()])


def test_an_allowed_name_with_an_address_as_its_value_is_left_out():
    variables = {"NCCL_NET": "https://me:hunter2@example.org", "NCCL_SOCKET_IFNAME": "^lo,docker"}
    assert allowed_environment(variables) == {"NCCL_SOCKET_IFNAME": "^lo,docker"}


def test_the_context_decodes_with_no_field_lost(job):
    written = job.record()["context"]
    context, unfit = convert_context(written)
    assert unfit == []
    assert context.pauses == written["pauses"]
    assert context.samples.cpu_user_s == written["samples"]["cpu_user_s"]
    assert (context.cpu_affinity, context.versions) == (
        written["cpu_affinity"],
        written["versions"],
    )


def test_placement_and_versions(job):
    context = job.record()["context"]
    assert context["cpu_affinity"] == sorted(os.sched_getaffinity(0))
    assert (context["torch_threads"], context["device"]) == (1, "cpu")
    assert context["versions"]["python"] == sys.version.split()[0]
    assert context["versions"]["torch"].startswith("2.")


def test_the_sampler_gives_columns_of_one_length(job):
    columns = job.record()["context"]["samples"]
    assert {"time_ns", "cpu_user_s", "involuntary_switches", "resident_bytes"} <= set(columns)
    assert len({len(column) for column in columns.values()}) == 1
    assert columns["cpu_user_s"][-1] > 0


@pytest.mark.parametrize("name", ["generation 2", "torch.save"])
def test_collections_and_checkpoints_lie_where_the_trace_has_them(job, name):
    spans = [span for span in job.record()["spans"] if span["name"] == name]
    base_ns = job.trace()["baseTimeNanoseconds"]
    for span, event in zip(spans[-2:], job.events("pauses"), strict=True):
        start_ns = base_ns + round(event["ts"] * 1000)
        end_ns = start_ns + round(event["dur"] * 1000)
        # Kineto converts from the processor's cycle counter, which is not exact.
        assert start_ns - 10**6 < span["start_ns"] < span["end_ns"] < end_ns + 10**6


def test_a_long_series_is_thinned():
    series = sampler.Sampler()
    for _ in range(1001):
        series.sample()
    assert len(series.columns()["time_ns"]) == 501


NVML = """
#include <string.h>
typedef struct { unsigned gpu, memory; } Use;
typedef struct { unsigned long long total, free, used; } Memory;
static int ready, gpus[2];
int nvmlInit_v2(void) { ready = 1; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, int **gpu) {
    if (!ready || (strcmp(uuid, "GPU-aaaa") && strcmp(uuid, "GPU-bbbb"))) return 6;
    *gpu = gpus + (uuid[4] == 'b');
    return 0;
}
int nvmlDeviceGetUtilizationRates(int *gpu, Use *use) { *use = (Use){50, 7}; return 0; }
int nvmlDeviceGetPowerUsage(int *gpu, unsigned *mw) { *mw = 301250; return gpu == gpus ? 3 : 0; }
int nvmlDeviceGetMemoryInfo(int *gpu, Memory *m) { *m = (Memory){9, 8, 1ull << 35}; return 0; }
int nvmlDeviceGetClockInfo(int *gpu, int sm, unsigned *mhz) { *mhz = 900; return sm != 1; }
int nvmlDeviceGetMaxClockInfo(int *gpu, int sm, unsigned *mhz) { *mhz = 1410; return sm != 1; }
int nvmlDeviceGetCurrentClocksThrottleReasons(int *gpu, long long *bits) { *bits = 68; return 0; }
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_nvml_is_read_for_the_ranks_own_gpu(tmp_path, monkeypatch):
    """The stand-in has the signatures of nvml.h. Its first GPU does not report power."""
    library = str(tmp_path / "nvml.so")
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=NVML, text=True, check=True)
    monkeypatch.setattr(gpu_sampler, "NVML", library)
    assert read_gpu(SimpleNamespace(uuid="bbbb")) == {
        "gpu_use_share": 0.5,
        "gpu_power_w": 301.25,
        "gpu_memory_bytes": 2**35,
        "gpu_clock_mhz": 900,
        "gpu_top_clock_mhz": 1410,
        "gpu_reasons": 0x44,
    }
    assert "gpu_power_w" not in read_gpu(SimpleNamespace(uuid="aaaa"))
    assert read_gpu(SimpleNamespace(uuid="cccc")) == read_gpu(SimpleNamespace()) == {}


def test_amds_files_are_read_for_the_ranks_own_gpu(tmp_path, monkeypatch):
    files = {
        "0000:c1:00.0/hwmon/hwmon2/power1_average": 91_000_000,
        "0000:c6:00.0/hwmon/hwmon3/power1_input": 139_000_000,
        "0000:c6:00.0/gpu_busy_percent": 25,
        "0000:c6:00.0/mem_info_vram_used": 4096,
    }
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(gpu_sampler, "PCI_DEVICES", tmp_path)

    def on_bus(bus):
        return read_gpu(SimpleNamespace(pci_domain_id=0, pci_bus_id=bus, pci_device_id=0))

    assert on_bus(0xC1) == {"gpu_power_w": 91.0}
    assert on_bus(0xC6) == {"gpu_use_share": 0.25, "gpu_power_w": 139.0, "gpu_memory_bytes": 4096}
