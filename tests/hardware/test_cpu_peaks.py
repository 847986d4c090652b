import sys

import torch

from rankscope._pipeline.capture import cpu_peaks


def test_rates_are_the_work_over_the_shortest_time(monkeypatch):
    def one_millisecond(seconds, call, *inputs, **options):
        with torch.profiler.profile(with_flops=True) as profiler:
            call(*inputs, **options)
        flops[inputs[0].dtype].append(sum(event.flops for event in profiler.events()))
        return 0.001

    flops = {torch.float32: [], torch.float64: [], torch.bfloat16: []}
    monkeypatch.setattr(cpu_peaks, "_shortest", one_millisecond)
    monkeypatch.setattr(cpu_peaks, "_SIDES", (64,))
    found = cpu_peaks.measure()
    assert found["fp64_tflop_s"] == flops[torch.float64][0] / 0.001 / 1e12
    assert found["fp32_tflop_s"] == max(flops[torch.float32]) / 0.001 / 1e12
    assert found["memory_gb_s"] == 3 * 48 * 2**20 / 0.001 / 1e9


def test_measuring_changes_nothing_in_the_training():
    before = torch.get_rng_state(), torch.get_num_threads()
    with torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
        found = cpu_peaks.measure()
        assert torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert found.pop("threads") == torch.get_num_threads() == before[1]
    assert set(found) == {"fp32_tflop_s", "fp64_tflop_s", "bf16_tflop_s", "memory_gb_s"}


def test_torch_is_never_imported_for_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    assert cpu_peaks.measure() == {}
