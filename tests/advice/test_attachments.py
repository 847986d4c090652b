"""GPUs and network cards, as NVML, torch and /sys describe them. None was real hardware."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from rankscope._pipeline.capture import attachments, gpu_sampler
from rankscope._pipeline.capture.nccl_log import NcclLog
from rankscope._pipeline.capture.trials import Trials
from tests.advice.counted import counted, found, loader, status
from tests.profiles import written
from tests.traces import table

AMD_SMI = [
    *("AmdSmiClkType", "amdsmi_init", "amdsmi_get_processor_handle_from_bdf"),
    *("amdsmi_get_clock_info", "amdsmi_get_violation_status", "amdsmi_get_gpu_metrics_info"),
]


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
    [((0, 0, 0, 0), 2, "found"), ((1, 0, 0, 1), 2, "unchecked"), ((0, 0), 1, "not_applicable")],
)
def test_a_node_on_which_no_rank_opens_the_fast_card(tmp_path, opened, nodes, expected):
    ranks = ({"fabric": {"cards": ["mlx5_0"], "is_open": bool(own)}} for own in opened)
    assert status(counted(tmp_path, *ranks, nodes=nodes), "network_fallback") == expected


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["Using network Socket"], "found"),
        (["Using network IB"], "passed"),
        (["NET/OFI Selected Provider is cxi", "Using network AWS Libfabric"], "passed"),
        (["NET/OFI Selected provider is tcp (found 1 nics)", "Using network Libfabric"], "found"),
        (["NET/OFI Selected Provider is cxi", "Using network Socket"], "found"),
    ],
)
def test_nccls_own_word_counts_though_mpi_has_opened_the_card(tmp_path, said, expected):
    """A shell stands in for NCCL, which reads the variables of the process and not Python's."""
    log = NcclLog()
    log.ask()
    asked = subprocess.check_output("echo $NCCL_DEBUG $NCCL_DEBUG_FILE", shell=True, text=True)
    level, name = asked.split()
    file = Path(name.replace("%p", str(os.getpid())))
    file.write_text("".join(f"n1:21:21 [0] NCCL {level} {line}\n" for line in said))
    rank = {"fabric": {"cards": ["cxi0"], "is_open": True, "network": log.network()}}
    log.close()
    assert not file.parent.exists()
    assert b"NCCL_DEBUG" not in subprocess.check_output("env")
    assert status(counted(tmp_path, rank, rank, nodes=2), "network_fallback") == expected


def test_a_log_that_nccls_own_file_sets_up_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_CONF_FILE", str(written(tmp_path / "nccl.conf", "NCCL_DEBUG=WARN\n")))
    NcclLog().ask()
    assert b"NCCL_DEBUG" not in subprocess.check_output("env")


def test_a_log_that_the_user_has_set_up_is_read_and_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_DEBUG_FILE", f"{tmp_path}/nccl.%p")
    file = written(tmp_path / f"nccl.{os.getpid()}", "n1:21:21 [0] NCCL INFO Using network IB\n")
    log = NcclLog()
    log.ask()
    assert log.network() == "IB"
    log.close()
    assert file.exists()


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
    assert facts["fabric"] == {"cards": ["mlx5_0"], "is_open": False, "network": None}
    (tmp_path / "fd/7").symlink_to("/dev/infiniband/uverbs0")
    assert attachments.describe(SimpleNamespace(type="cuda"))["fabric"]["is_open"]


@pytest.mark.parametrize(
    ("violations", "status", "reasons"),
    [
        ({"active_ppt_pwr": True, "active_hbm_thrm": True, "active_vr_thrm": "N/A"}, "N/A", 0x24),
        ({"active_ppt_pwr": False, "active_socket_thrm": False}, True, 0),
        ({"active_ppt_pwr": "N/A"}, True, 0x4),
        (None, False, 0),
        (None, "N/A", None),
    ],
)
def test_amd_smi_gives_the_clock_and_why_it_is_low(
    tmp_path, monkeypatch, violations, status, reasons
):
    """The stand-in answers as amdsmi 7.0.2 does."""
    smi = Mock(spec_set=AMD_SMI)
    smi.amdsmi_get_clock_info.return_value = {"clk": 1100, "max_clk": 2100, "clk_locked": "N/A"}
    smi.amdsmi_get_violation_status.side_effect = [violations or RuntimeError("not supported")]
    smi.amdsmi_get_gpu_metrics_info.return_value = {"throttle_status": status}
    written(tmp_path / "0000:c1:00.0" / "gpu_busy_percent", "99\n")
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    monkeypatch.setattr(gpu_sampler, "PCI_DEVICES", tmp_path)
    got = gpu_sampler.read_gpu(SimpleNamespace(pci_domain_id=0, pci_bus_id=0xC1, pci_device_id=0))
    smi.amdsmi_get_processor_handle_from_bdf.assert_called_once_with("0000:c1:00.0")
    assert (got["gpu_clock_mhz"], got["gpu_top_clock_mhz"]) == (1100, 2100)
    assert got.get("gpu_reasons") == reasons


def test_the_trial_moves_a_rank_to_the_cores_beside_its_gpu(tmp_path, monkeypatch):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("there is only one CPU")
    written(tmp_path / "0000:c1:00.0" / "local_cpulist", f"{cpus[1]}\n")
    monkeypatch.setattr(gpu_sampler, "PCI_DEVICES", tmp_path)
    gpu = SimpleNamespace(pci_domain_id=0, pci_bus_id=0xC1, pci_device_id=0)
    torch = SimpleNamespace(cuda=SimpleNamespace(get_device_properties=lambda _: gpu))
    weight = SimpleNamespace(device=SimpleNamespace(type="cuda"))
    if (child := os.fork()) == 0:
        os.sched_setaffinity(0, cpus[:1])
        trials = Trials({"near_cores": True})
        trials.model_found(torch, SimpleNamespace(parameters=lambda: iter([weight])))
        os._exit(int((trials.applied, os.sched_getaffinity(0)) != ({"near_cores"}, {cpus[1]})))
    assert os.waitpid(child, 0)[1] == 0
