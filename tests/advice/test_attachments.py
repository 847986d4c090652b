"""GPUs and network cards, as NVML, torch and /sys describe them. None was real hardware."""

import sys
from types import SimpleNamespace

import pytest

from rankscope._pipeline.capture import attachments, gpu_sampler
from tests.advice.counted import counted, found, loader, status
from tests.traces import table


def on(*gpus, near=(), given=None, **more):
    environment = {"SLURM_GPUS_ON_NODE": given} if given else {}
    return {"gpus": {"used": gpus, "near_cores": near}, "environment": environment} | more


def clocked(mhz, reasons, watts=300):
    columns = {"use_share": 0.9, "clock_mhz": mhz, "top_clock_mhz": 1400, "reasons": reasons}
    columns["power_w"] = watts
    return {"samples": {f"gpu_{name}": [value, None] * 5 for name, value in columns.items()}}


@pytest.mark.parametrize(
    ("ranks", "record", "expected"),
    [
        ([on(1, given="4"), on(2, given="4")], {}, [("idle_gpus", 0.5)]),
        ([on(1, given="4"), on(2, given="4")], {"where": "batch"}, []),
        ([on(1, 2, given="2")], {}, []),
        ([on(1, given="1"), on(2, given="1")], {}, []),
        ([on(1, given="2"), on(1, given="2")], {}, [("shared_gpus", 0.5)]),
        ([on(1), on(1)], {"nodes": 2}, []),
        ([on(given="2") | {"gpus": None, "trains_on_cpu": True}], {}, [("idle_gpus", 1)]),
    ],
)
def test_gpus_that_are_given_and_not_used(tmp_path, ranks, record, expected):
    assert found(counted(tmp_path, *ranks, **record), "rule", "saving_high") == expected


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (clocked(700, 0x40), [("throttling", 2, 0.5)]),
        (clocked(900, 0x4), [("throttling", 2, 0.25)]),
        (clocked(1200, 0x4), []),
        (clocked(200, 0x1), []),
    ],
)
def test_a_power_cap_counts_only_against_the_other_gpus(tmp_path, last, expected):
    assert found(counted(tmp_path, clocked(1200, 0x4), clocked(1200, 0x4), last)) == expected


def test_the_energy_of_a_step_is_the_gpus_power_times_its_length(tmp_path):
    folder = counted(tmp_path, clocked(1400, 0, 300), clocked(1400, 0, 200))
    assert table("scaling", folder)["gpu_joules_per_step"].item() == pytest.approx(50)


def test_a_rank_with_no_core_beside_its_gpu_is_named(tmp_path):
    ranks = (on(gpu, near=[0, 1], cpu_affinity=cores) for gpu, cores in ((1, [1, 2]), (2, [3])))
    assert found(counted(tmp_path, *ranks)) == [("far_cores", 1, None)]


@pytest.mark.parametrize(
    ("opened", "nodes", "expected"),
    [((0, 0, 0, 0), 2, "found"), ((1, 0, 0, 1), 2, "passed"), ((0, 0), 1, "not_applicable")],
)
def test_a_node_on_which_no_rank_opens_the_fast_card(tmp_path, opened, nodes, expected):
    ranks = ({"fabric": {"cards": ["mlx5_0"], "is_open": bool(own)}} for own in opened)
    assert status(counted(tmp_path, *ranks, nodes=nodes), "network_fallback") == expected


@pytest.mark.parametrize(
    ("reads", "cause"),
    [
        ({"blocked_ns": 90, "bytes": 10**6}, "file_system"),
        ({"blocked_ns": 10, "bytes": 10**6, "opens": 80}, "input_pipeline"),
        ({"blocked_ns": 90, "bytes": 2000}, "input_pipeline"),
    ],
)
def test_only_a_loader_that_reads_and_is_blocked_waits_for_the_file_system(tmp_path, reads, cause):
    rank = loader() | {"input": 50, "reads": {"fetches": 10, "fetch_ns": 100} | reads}
    assert found(counted(tmp_path, rank), "cause") == [cause]


def test_capture_reads_the_cards_and_cores_from_sys(tmp_path, monkeypatch):
    files = {
        "class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
        "class/infiniband/mlx5_1/ports/1/state": "1: DOWN\n",
        "pci/0000:c1:00.0/local_cpulist": "48-49,112\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "fd").mkdir()
    gpu = SimpleNamespace(uuid="a", pci_domain_id=0, pci_bus_id=0xC1, pci_device_id=0)
    cuda = SimpleNamespace(
        get_device_properties=lambda _: gpu, device_count=lambda: 4, max_memory_reserved=(2).__eq__
    )
    nccl = SimpleNamespace(is_initialized=lambda: True, get_backend=lambda: "nccl")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, "torch.distributed", nccl)
    monkeypatch.setattr(gpu_sampler, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(attachments, "CLASSES", tmp_path / "class")
    monkeypatch.setattr(attachments, "OPEN_FILES", tmp_path / "fd")
    facts = attachments.describe(SimpleNamespace(type="cuda"))
    assert (len(facts["gpus"]["used"]), facts["gpus"]["near_cores"]) == (1, [48, 49, 112])
    assert facts["fabric"] == {"cards": ["mlx5_0"], "is_open": False}
    (tmp_path / "fd/7").symlink_to("/dev/infiniband/uverbs0")
    assert attachments.describe(SimpleNamespace(type="cuda"))["fabric"]["is_open"]
