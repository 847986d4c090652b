"""Module ranges, against the real torch."""

import pickle
from collections import OrderedDict
from contextlib import contextmanager

import pytest

from rankscope._pipeline.capture.modules import ModuleRanges

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def nothing_compiled_yet(monkeypatch):
    monkeypatch.setattr(nn.Module, "_call_impl", nn.Module._call_impl)
    torch.compiler.reset()


@contextmanager
def window():
    """Yields a list that holds the names of the profiled events afterwards."""
    ranges, names = ModuleRanges(), []
    ranges.prepare(None)
    try:
        with torch.profiler.profile() as profile:
            ranges.begin_step(1)
            yield names
    finally:
        ranges.finish(keep=True)
    names += [event.name for event in profile.events()]


def modules(names):
    return [name.removeprefix("nn.Module: ") for name in names if name.startswith("nn.Module: ")]


def test_modules_are_named_by_their_path_and_torch_is_left_as_it_was():
    inner = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    model, before = nn.Sequential(OrderedDict({'a "b", c': inner})), nn.Module._call_impl
    inputs = torch.ones(1, 2)
    with window() as names:
        result, saved = model(inputs), pickle.dumps(model)
    assert modules(names) == [
        "Sequential",
        "a__b___c (Sequential)",
        "a__b___c.0 (Linear)",
        "a__b___c.1 (ReLU)",
    ]
    assert nn.Module._call_impl is before
    assert torch.equal(result, model(inputs))
    assert b"rankscope" not in saved


def test_short_lived_modules_do_not_inherit_names():
    with window() as names:
        for kind in (nn.ReLU, nn.Tanh) * 5:
            kind()(torch.ones(1))
    assert modules(names) == ["ReLU", "Tanh"] * 5


def test_the_transformer_keeps_its_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    with window() as names, torch.no_grad():
        layer(torch.ones(1, 2, 8))
    assert "aten::_transformer_encoder_layer_fwd" in names


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_records_no_ranges():
    model = nn.Sequential(nn.Linear(2, 2))
    with window():
        graph = str(torch.jit.trace(model, torch.ones(1, 2)).inlined_graph)
    assert "aten::linear" in graph
    assert "profiler" not in graph


def test_an_error_in_a_module_passes_through():
    with window() as names, pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        nn.Linear(2, 2)(torch.ones(1, 3))
    assert modules(names) == ["Linear"]


@pytest.mark.parametrize("warm", [True, False])
def test_a_compiled_model_is_compiled_once_and_whole(warm):
    graphs = []
    model = torch.compile(
        nn.Sequential(nn.Linear(2, 2), nn.ReLU()),
        backend=lambda graph, inputs: graphs.append(graph) or graph,
        fullgraph=True,
    )
    if warm:
        model(torch.ones(1, 2))
    with window():
        for _ in range(2):
            model(torch.ones(1, 2))
    model(torch.ones(1, 2))
    assert len(graphs) == 1


def test_a_module_may_start_a_profiler_of_its_own():
    class Profiled(nn.Module):
        def forward(self, profile):
            profile.start()
            return 7

    ranges, profile = ModuleRanges(), torch.profiler.profile()
    ranges.prepare(None)
    ranges.begin_step(1)
    try:
        assert Profiled()(profile) == 7
    finally:
        profile.stop()
        ranges.finish(keep=True)
