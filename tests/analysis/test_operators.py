"""The shared view of a rank: nesting, phases, and the links to kernels and forward operators."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankscope
from rankscope._analysis.core.nesting import depths, enclosing, follow
from rankscope._analysis.model.rank_trace import trace_of
from rankscope._analysis.trace.operator_tree import build_operator_tree
from rankscope._analysis.trace.phases import Phase
from rankscope._analysis.trace.places import place
from rankscope._base.aten.arguments import Argument, arguments
from tests.traces import Trace

ENGINE = "autograd::engine::evaluate_function: "


def numbered(number):
    return {"Sequence number": number}


def viewed(source, folder=None, **options):
    path = source.write(folder) if folder else source
    with trace_of(rankscope.open(path, workers=1)._campaign.runs[0].ranks[0]) as trace:
        return build_operator_tree(trace.events, **options)


def linked(seen, link, of=None):
    """Each name with the name that the link leads to."""
    rows = seen.host if of is None else of
    targets = np.append(seen.names, None)[follow(seen.host["name"], rows[link])]
    return dict(zip(seen.names[rows["name"]], targets, strict=True))


def phases(seen, of=None):
    rows = seen.host if of is None else of
    return {seen.names[row["name"]]: Phase(row["phase"]).label for row in rows}


def training():
    trace = Trace().step(1, 0, 1000).loading(0, 50).operator("aten::stack", 10, 20)
    trace.add("python_function", "train.py(3): step", 55, 900)
    trace.add("python_function", "torch/nn/modules/module.py(9): _call_impl", 58, 210)
    trace.add("python_function", "nn.Module: Linear_0", 60, 200)
    trace.operator("aten::linear", 100, 190, **numbered(7))
    trace.operator("aten::t", 105, 110, **numbered(7))
    trace.operator("aten::addmm", 120, 180, **numbered(8)).kernel("gemm", 300, 400, launch=130)
    trace.operator(ENGINE + "AddmmBackward0", 400, 500, tid=2, **numbered(8))
    trace.operator("aten::mm", 410, 490, tid=2)
    trace.add("cuda_runtime", "cuLaunchKernel", 420, 430, tid=2, correlation=99)
    trace.add("kernel", "dgrad", 500, 700, 7, 0, correlation=99)
    trace.operator(ENGINE + "TBackward0", 500, 510, tid=2, **numbered(7))
    trace.operator("aten::clamp", 600, 610)
    trace.add("user_annotation", "Optimizer.step#SGD.step", 700, 800)
    trace.operator("aten::add_", 710, 790).kernel("axpy", 800, 810, launch=720)
    return trace.operator("aten::item", 850, 860).kernel("stray", 820, 830)


def test_kernels_lead_to_their_operators_modules_and_functions(tmp_path):
    seen = viewed(training(), tmp_path, frames=True)
    kernels = ("gemm", "dgrad", "axpy", "stray")
    for link, expected in {
        "operator": ("aten::addmm", "aten::mm", "aten::add_", None),
        "outermost": ("aten::linear", "aten::mm", "aten::add_", None),
        "module": ("nn.Module: Linear_0", "nn.Module: Linear_0", None, None),
        "frame": (*["train.py(3): step"] * 3, None),
    }.items():
        assert linked(seen, link, seen.work) == dict(zip(kernels, expected, strict=True))
    assert linked(seen, "forward")[ENGINE + "TBackward0"] == "aten::t"


def test_phases_of_a_training_step(tmp_path):
    seen = viewed(training(), tmp_path)
    assert {name: phase for name, phase in phases(seen).items() if name.startswith("aten")} == {
        "aten::stack": "input",
        **dict.fromkeys(("aten::linear", "aten::t", "aten::addmm"), "forward"),
        "aten::mm": "backward",
        "aten::add_": "optimizer",
        **dict.fromkeys(("aten::clamp", "aten::item"), "other"),
    }
    assert list(phases(seen, seen.work).values()) == ["forward", "backward", "optimizer", "other"]


def test_the_passes_inside_an_optimizers_closure_are_not_the_optimizer(tmp_path):
    trace = Trace().add("user_annotation", "Optimizer.step#Adam.step", 0, 100)
    trace.operator("aten::mul", 10, 20, **numbered(1)).operator("aten::lerp_", 70, 80)
    trace.operator(ENGINE + "MulBackward0", 30, 40, **numbered(1)).operator("aten::sum", 32, 38)
    found = phases(viewed(trace, tmp_path))
    assert [found[f"aten::{name}"] for name in ("mul", "sum", "lerp_")] == [
        "forward",
        "backward",
        "optimizer",
    ]


def test_recomputation_is_backward_and_its_numbers_are_kept_apart(tmp_path):
    trace = Trace().operator("aten::sin", 0, 10, **numbered(1))
    trace.operator("CheckpointFunction", 20, 30, **numbered(2))
    trace.operator(ENGINE + "CheckpointFunctionBackward", 100, 200, tid=2, **numbered(2))
    trace.operator("aten::cos", 110, 120, tid=2, **numbered(1))
    trace.operator(ENGINE + "CosBackward0", 130, 140, tid=2, **numbered(1))
    seen = viewed(trace.operator(ENGINE + "SinBackward0", 210, 220, tid=2, **numbered(1)), tmp_path)
    assert phases(seen)["aten::cos"] == "backward"
    assert linked(seen, "forward")[ENGINE + "CosBackward0"] == "aten::cos"
    assert linked(seen, "forward")[ENGINE + "SinBackward0"] == "aten::sin"


def test_a_node_takes_its_number_from_the_range_inside_it_as_in_nvtx(tmp_path):
    trace = Trace().operator("aten::sin", 0, 10, **numbered(1))
    trace.operator(ENGINE + "SinBackward0", 20, 30).operator("SinBackward0", 21, 29, **numbered(1))
    assert linked(viewed(trace, tmp_path), "forward")[ENGINE + "SinBackward0"] == "aten::sin"


def test_a_number_that_two_threads_used_links_nothing(tmp_path):
    trace = Trace().operator("aten::sin", 0, 10, **numbered(1))
    trace.operator("aten::cos", 5, 15, tid=3, **numbered(1))
    trace.operator(ENGINE + "SinBackward0", 20, 30, tid=2, **numbered(1))
    assert set(linked(viewed(trace, tmp_path), "forward").values()) == {None}


def test_a_step_that_opens_inside_the_optimizer_does_not_belong_to_it(tmp_path):
    trace = Trace().add("user_annotation", "Optimizer.step#SGD.step", 0, 10).step(1, 9, 100)
    assert phases(viewed(trace.operator("aten::mm", 20, 30), tmp_path))["aten::mm"] == "forward"


def test_a_long_trace_is_cut_but_keeps_the_work_launched_before(tmp_path):
    trace = Trace()
    for at in range(20):
        trace.kernel(f"k{at}", 1000 + at, 1001 + at, launch=10 * at)
    seen = viewed(trace, tmp_path, most=5)
    assert seen.names[seen.work["name"]].tolist() == ["k0", "k1", "k2", "k3", "k4"]
    assert seen.until_ns - seen.host["start_ns"][0] == 50_000


@pytest.mark.parametrize("job", ["resnet50_v100_2021_format", "resnet_mi300_shapes"])
def test_in_real_traces_each_convolutions_node_finds_a_convolution(corpus, job):
    seen = viewed(corpus / "torch" / job)
    nodes = seen.host[seen.host["node"] == np.arange(len(seen.host))]
    nodes = nodes[["ConvolutionBackward" in name for name in seen.names[nodes["name"]]]]
    # ResNet-50 has 53 convolutions and ResNet-18 has 20, over 6 and 3 steps.
    assert len(set(nodes["forward"])) == len(nodes) == (53 * 6 if "50" in job else 20 * 3)
    assert all(name.endswith("convolution") for name in linked(seen, "forward", nodes).values())


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=40))
def test_enclosing_rows_are_those_that_a_walk_finds(rows):
    parent = np.array([max(at - 1 - back, -1) for at, (back, _) in enumerate(rows)], int)
    chosen = np.array([is_chosen for _, is_chosen in rows], bool)
    for row in range(len(rows)):
        walk = [row]
        while parent[walk[-1]] != -1:
            walk.append(parent[walk[-1]])
        found = [at for at in walk if chosen[at]] or [-1]
        assert enclosing(parent, chosen)[row] == found[0]
        assert enclosing(parent, chosen, outermost=True)[row] == found[-1]
        assert depths(parent)[row] == len(walk) - 1


def test_arguments_are_decoded():
    detail = {
        "shapes": [[2, 3], [], [], [], [[4], [5, 2]], []],
        "dtypes": ["c10::Half", "float", "Scalar", "ScalarList", "TensorList", ""],
        "strides": [[3, 1], [], [], [], [], []],
        "values": ["", "", "1.", "[2, True]", "", ""],
    }
    found = arguments(json.dumps(detail))
    assert found == (
        Argument((2, 3), "c10::Half", (3, 1)),
        Argument((), "float", ()),
        Argument(None, "Scalar", value=1.0),
        Argument(None, "ScalarList", value=(2, True)),
        Argument(None, "TensorList", shapes=((4,), (5, 2))),
        Argument(None, ""),
    )
    assert [argument.bytes for argument in found[:2]] == [12, 4]
    assert found[4].elements == 14


@pytest.mark.parametrize("detail", [None, "[", "[]", '{"shapes": 3}', '{"grid": [1]}'])
def test_without_shapes_there_are_no_arguments(detail):
    assert arguments(detail) == ()


def test_types_that_do_not_line_up_with_the_shapes_are_unknown():
    assert arguments('{"shapes": [[2], [3]], "dtypes": ["float"]}')[0].bytes is None


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        ("train.py", True),
        ("/home/a/torch/train.py", True),
        ("torchvision/models/vgg.py", True),
        ("/opt/lib/python3.9/site-packages/torch/nn/functional.py", False),
        ("/usr/lib/python3.12/json/decoder.py", False),
        ("contextlib.py", False),
        ("/scratch/_rankscope_capture/window.py", False),
    ],
)
def test_whose_code_a_frame_is(file, is_users):
    assert place(f"{file}(3): f").is_users is is_users
