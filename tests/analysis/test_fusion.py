import pytest

from tests.traces import Trace, table, values

X = [100, 10]


def launched(trace, at, name, *shapes, took=10):
    """An operator on floats, with one kernel."""
    shown = {"Input Dims": list(shapes), "Input type": ["float"] * len(shapes)} if shapes else {}
    trace.operator(f"aten::{name}", at, at + 5, **shown)
    return trace.kernel(name, at + 6, at + 6 + took, launch=at + 1)


def twice(tmp_path, *operators, once=()):
    """Two steps, in each of which the shortest kernel takes 2 us."""
    trace = Trace()
    for step, listed in enumerate([[*operators, *once], operators]):
        start = 10_000 * step
        launched(trace.step(step, start, start + 10_000), start + 1, "neg", [1], took=2)
        launched(trace, start + 50, "sort", X)
        for at, operator in enumerate(listed, start=1):
            launched(trace, start + 100 * at, *operator)
    return table("fusion", trace.write(tmp_path))


def test_the_saving_is_that_of_the_launches_and_the_traffic_removed(tmp_path):
    rows = twice(tmp_path, ("exp", X), ("mul", X, X), ("relu", X))
    # Seven passes over 4,000 bytes become three, or two if both inputs are one tensor.
    columns = ("ops", "calls", "total_us", "bytes", "bytes_removed", "launches_removed")
    assert values(rows, *columns) == [
        ("aten::exp > aten::mul > aten::relu", 2, 60, 56_000, 32_000, 4)
    ]
    assert rows["saving_us"][0] == pytest.approx(4 * 2 + 48 * 4 / 7)
    assert rows["most_saving_us"][0] == pytest.approx(4 * 2 + 48 * 5 / 7)
    assert rows["time_share"][0] == pytest.approx(60 / 84)
    assert rows["evidence"][0] == "unproven: shapes and types match"


def test_an_epilogue_saves_all_but_the_product(tmp_path):
    rows = twice(tmp_path, ("mm", [100, 7], [7, 10]), ("relu", X))
    assert values(rows, "kind", "total_us", "saving_us") == [("epilogue", 40, 20)]


def test_a_reduction_is_no_epilogue(tmp_path):
    rows = twice(tmp_path, ("mm", [100, 7], [7, 10]), ("relu", X), ("sum", X))
    assert values(rows, "kind", "ops") == [("chain", "aten::relu > aten::sum")]


@pytest.mark.parametrize(
    "operators",
    [
        [("exp", X), ("relu", [10, 100])],
        [("exp", X), ("sort", X), ("relu", X)],
        [("add_", X, X)] * 3,
        [("exp", [2**40, 2**40])] * 2,
    ],
    ids=["other shape", "interrupted", "loop over parameters", "absurd size"],
)
def test_what_is_no_chain(tmp_path, operators):
    assert twice(tmp_path, *operators).empty


def test_a_chain_must_recur(tmp_path):
    assert twice(tmp_path, ("sort", X), once=[("exp", X), ("relu", X)]).empty


def test_without_shapes_no_saving_is_claimed(tmp_path):
    rows = twice(tmp_path, ("exp",), ("relu",))
    columns = ("evidence", "launches_removed", "bytes", "saving_us")
    assert values(rows, *columns) == [("unproven: order only", 2, None, None)]


def test_an_operator_that_lost_its_kernel_ends_the_chain(tmp_path):
    trace = Trace()
    for at, name in enumerate(["exp", "cos", "sin", "relu", "neg"], start=1):
        launched(trace, 100 * at, name, X)
    trace.events = [event for event in trace.events if event["name"] != "sin"]
    assert sorted(table("fusion", trace.write(tmp_path))["ops"]) == [
        "aten::exp > aten::cos",
        "aten::relu > aten::neg",
    ]


def test_the_rms_normalisation_of_qwen_is_the_top_chain(corpus):
    top = table("fusion", corpus / "torch" / "qwen_h100_shapes").iloc[0]
    assert (top["pattern"], top["calls"], top["launches_removed"]) == ("RMS normalisation", 49, 343)
    assert top["time_share"] == pytest.approx(0.16, abs=0.005)
    assert top["module"].startswith("Qwen2RMSNorm")
