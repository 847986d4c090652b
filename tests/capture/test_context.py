import json
import os
import sys
from types import SimpleNamespace

import pytest

from rankscope._pipeline.capture import sampler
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


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Install a program that prints `output` for exactly these arguments."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, arguments, output):
        script = f"#!/bin/sh\n[ \"$*\" = '{arguments}' ] || exit 2\necho '{output}'\n"
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    return install


def test_nvidia_smi_is_read_for_the_ranks_own_gpu(stand_in):
    stand_in(
        "nvidia-smi",
        "--query-gpu=uuid,utilization.gpu,power.draw,memory.used --format=csv,noheader,nounits",
        "GPU-aaaa, 3, [N/A], 1\nGPU-bbbb, 50, 301.25, 2",
    )
    assert read_gpu(SimpleNamespace(uuid="bbbb")) == {
        "gpu_use_share": 0.5,
        "gpu_power_w": 301.25,
        "gpu_memory_bytes": 2_097_152,
    }
    assert "gpu_power_w" not in read_gpu(SimpleNamespace(uuid="aaaa"))
    assert read_gpu(SimpleNamespace()) == {}


def test_rocm_smi_is_read_for_the_ranks_own_gpu(stand_in):
    cards = {
        "card0": {"PCI Bus": "0000:C1:00.0", "Average Graphics Package Power (W)": "91.0"},
        "card1": {
            "PCI Bus": "0000:C6:00.0",
            "Current Socket Graphics Package Power (W)": "139.0",
            "GPU use (%)": "25",
            "VRAM Total Used Memory (B)": "4096",
        },
    }
    arguments = "--showbus --showuse --showpower --showmeminfo vram --json"
    stand_in("rocm-smi", arguments, "WARNING: low-power state\n" + json.dumps(cards))

    def on_bus(bus):
        return read_gpu(SimpleNamespace(pci_domain_id=0, pci_bus_id=bus, pci_device_id=0))

    assert on_bus(0xC1) == {"gpu_power_w": 91.0}
    assert on_bus(0xC6) == {"gpu_use_share": 0.25, "gpu_power_w": 139.0, "gpu_memory_bytes": 4096}
