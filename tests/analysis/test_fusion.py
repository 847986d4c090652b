import pytest

from rankscope._app.report import publish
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
        [("add_", X, X), ("mul_", [10], [10]), ("mul_", X, X)],
        [("exp", X), ("exp", [10]), ("exp", X)],
        [("exp", X), *[("neg", [n]) for n in range(2, 7)], ("relu", X)],
        [("exp", X), ("mm", [3, 3], [3, 3]), ("relu", X)],
        [("relu", X), ("relu", X)],
        [("exp", [2**40, 2**40])] * 2,
    ],
    ids=[
        *("other shape", "interrupted", "loop over parameters", "loop over two shapes"),
        *("loop over a list", "too far apart", "product between", "pointless twice", "absurd size"),
    ],
)
def test_what_is_no_chain(tmp_path, operators):
    assert twice(tmp_path, *operators).empty


def test_two_chains_that_take_turns_are_both_found(tmp_path):
    names = ["exp", "sin", "neg", "cos", "tanh"]
    rows = twice(tmp_path, *zip(names, [X, [7], X, [7], X], strict=True))
    assert values(rows, "ops", "calls", "total_us") == [
        ("aten::exp > aten::neg > aten::tanh", 2, 60),
        ("aten::sin > aten::cos", 2, 40),
    ]


def test_a_branch_on_another_shape_joins_the_chain(tmp_path):
    rows = twice(tmp_path, ("exp", X), ("neg", [10]), ("mul", X, [10]))
    # Each call reads 4,040 bytes and writes 4,000. Unfused it also writes and reads 4,040 between.
    assert values(rows, "ops", "bytes", "bytes_removed") == [
        ("aten::exp > aten::neg > aten::mul", 2 * 16_120, 2 * 8080)
    ]


@pytest.mark.parametrize(
    ("names", "repeats", "expected"),
    [
        ("mul erf add mul", 5, [(4, 5)]),
        ("exp neg cos", 5, [(15, 1)]),
        ("exp neg cos", 45, [(63, 2), (9, 1)]),
    ],
    ids=["a GELU in a loop", "one long chain", "cut between repeats"],
)
def test_operators_that_repeat(tmp_path, names, repeats, expected):
    trace = Trace()
    for at, name in enumerate(names.split() * repeats, start=1):
        launched(trace, 100 * at, name, X)
    rows = values(table("fusion", trace.write(tmp_path)), "ops", "calls")
    assert [(ops.count("aten::"), calls) for ops, calls in rows] == expected


@pytest.mark.parametrize(("step_us", "is_said"), [(300, True), (30_000, False)])
def test_the_opening_leaves_out_a_saving_that_a_step_would_not_feel(tmp_path, step_us, is_said):
    trace = Trace().step(0, 0, step_us)
    launched(launched(trace, 100, "exp", X), 200, "neg", X)
    lines = publish([trace.write(tmp_path / "job")], tmp_path / "report", with_details=True).details
    assert any(line.startswith("- Fusing") for line in lines) == is_said


def test_no_fusion_is_held_out_that_the_advice_has_turned_down(tmp_path):
    # On a CPU, two operators are too short a chain, although they are all of the step.
    trace, shown = Trace(), {"Input Dims": [X], "Input type": ["float"]}
    for start in range(0, 90_000, 30_000):
        trace.step(start // 30_000, start, start + 30_000)
        for at in range(start, start + 30_000, 3000):
            for name, begin, end in (("exp", 0, 1400), ("neg", 1400, 2800), ("sort", 2800, 3000)):
                trace.operator(f"aten::{name}", at + begin, at + end, **shown)
    report = publish([trace.write(tmp_path / "job")], tmp_path / "report")
    assert "is healthy" in " ".join(report.answer)
    assert "could save" not in report.page.read_text()
    assert "Fusing is not advised" in report.page.read_text()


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
