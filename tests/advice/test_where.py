"""The place of each finding, in small traces whose answers are worked out by hand. Times are µs."""

import pytest

from rankscope._analysis.advice.findings import all_findings
from rankscope._app.report import publish
from rankscope._app.sources import open_campaign
from rankscope._app.suggestions import suggestion_of
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.trials.catalogue import trials_for
from rankscope._pipeline.trials.clues import Clues
from tests.advice.counted import found
from tests.traces import EPOCH_US, Trace, table, values, write_campaign

STEP_US, STEPS = 100_000, 4
PROFILED = {"phases": ["profiled"] * STEPS}
NODE = "autograd::engine::evaluate_function: "
MAIN = ("train.py", 30, "main", False)
LAYER = ("model.py", 8, "Net.forward", False)
AVERAGE = ("train.py", 12, "update_average", False)
METRIC = ("torchmetrics/metric.py", 500, "Metric.sync", True)


class Loop:
    """One rank of a DDP job, whose step of 100 ms is filled from left to right."""

    def __init__(self, rank, ranks, gpu=False):
        self.trace, self.gpu = Trace(rank, ranks, "n1"), gpu
        self.stacks, self.samples, self.calls = [], [], []
        self.now = self.free = 0

    def note(self, series, at_us, stack):
        self.stacks.append((MAIN, *stack))
        series.append(((EPOCH_US + at_us) * 1000, len(self.stacks) - 1))

    def call(self, name, length, *stack, sampled=True, **args):
        """On a GPU the host takes 10 µs, and the kernel the given time."""
        start, self.now = self.now, self.now + (10 if self.gpu else length)
        self.trace.operator(name, start, self.now, **args)
        if self.gpu:
            began = max(self.free, start + 5)
            self.free = began + length
            self.trace.kernel(f"kernel of {name}", began, self.free, start + 1)
        if sampled:
            self.note(self.samples, (start + self.now) // 2, stack)

    def collective(self, op, length, *stack):
        start, self.now = self.now, self.now + length
        self.trace.gloo(f"{op.replace('_', '')}_", op, start, start + 2, self.now - 1, 100_000)
        self.note(self.calls, start + 2, stack)

    def within(self, name, start, category="user_annotation", **args):
        self.trace.add(category, name, start, self.now, **args)

    def step(self, number, extra_us, before=id, in_ddp=id, in_layer=id, after=id):
        start = self.now = self.free = number * STEP_US
        before(self)
        ddp = self.now
        in_ddp(self)
        model = self.now
        for layer in range(20):
            began = self.now
            sequence = {"Sequence number": 20 * number + layer}
            self.call("aten::mm", (STEP_US - extra_us) // 50, LAYER, **sequence)
            if layer == 19:
                in_layer(self)
            self.within(f"nn.Module: layers.{layer} (Linear)", began)
        self.within("nn.Module: Net", model)
        self.within("DistributedDataParallel.forward", ddp)
        self.within("nn.Module: DistributedDataParallel", ddp)
        for layer in reversed(range(20)):
            began = self.now
            self.call("aten::mm", (STEP_US - extra_us) * 3 // 100 - 10)
            sequence = {"Sequence number": 20 * number + layer}
            self.within(f"{NODE}MmBackward0", began, "cpu_op", **sequence)
        began = self.now
        if self.trace.header["distributedInfo"]["world_size"] > 1:
            self.collective("all_reduce", 100)
            self.within(f"{NODE}torch::autograd::AccumulateGrad", began, "cpu_op")
        after(self)
        began = self.now
        self.call("aten::add_", 90)
        self.within("Optimizer.step#SGD.step", began)
        if self.gpu:
            self.trace.add("cuda_runtime", "cudaDeviceSynchronize", self.now, self.free + 1)
        self.trace.step(number, start, start + STEP_US)

    def context(self):
        frames = sorted({frame for stack in self.stacks for frame in stack})
        stacks = [[frames.index(frame) for frame in stack] for stack in self.stacks]
        sampled = {"frames": frames, "stacks": stacks, "samples": self.samples, "calls": self.calls}
        return {"stacks": sampled, "places": {"DistributedDataParallel": "main (train.py:21)"}}


def recorded(folder, extra_us, ranks=1, gpu=False, sampled=True, **parts):
    loops = [Loop(rank, ranks, gpu) for rank in range(ranks)]
    for loop in loops:
        for number in range(STEPS):
            loop.step(number, extra_us, **parts)
    run = PROFILED | {"steps_ms": [[100] * STEPS] * ranks, "traces": [loop.trace for loop in loops]}
    contexts = [loop.context() if sampled else {} for loop in loops]
    return write_campaign(folder, {"r": run | {"contexts": contexts}})


def averaging(loop, name="aten::lerp_", calls=30, every=1):
    for number in range(calls):
        loop.call(name, 30_000 // calls, AVERAGE, sampled=number % every == 0)


def tried(source):
    finding = all_findings(open_campaign([source], LocalEngine()))[0]
    return [
        trial.name for trial in trials_for(suggestion_of(finding), Clues()) if not trial.obstacle
    ]


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("when", ["before", "after"])
def test_work_outside_the_model_has_its_function_its_cost_and_no_change(tmp_path, gpu, when):
    source = recorded(
        tmp_path, 30_000, gpu=gpu, **{when: lambda loop: averaging(loop, "aten::sort")}
    )
    rows = found(source, "rule", "where", "change", "saving_high")
    assert [row for row in rows if row[0] == "extra_work"] == [
        ("extra_work", "update_average (train.py:12)", "", pytest.approx(0.3, abs=0.01))
    ]


def test_calls_between_two_samples_belong_to_the_function_of_both(tmp_path):
    source = recorded(tmp_path, 30_000, before=lambda loop: averaging(loop, calls=30, every=7))
    assert found(source, "where", "saving_high") == [
        ("update_average (train.py:12)", pytest.approx(0.3, abs=0.015))
    ]


def test_a_helper_is_one_finding_with_all_that_it_calls_and_its_python(tmp_path):
    def logging(loop):
        for number in range(5):  # Each alone takes 6%.
            helper = ("log.py", number, f"part{number}", False)
            loop.call("aten::sort", 2000, AVERAGE, helper)
            loop.note(loop.samples, loop.now + 1000, (AVERAGE, helper))
            loop.now += 2000
            loop.call("aten::sort", 2000, AVERAGE, helper)

    assert found(recorded(tmp_path, 30_000, before=logging), "rule", "where", "saving_high") == [
        ("extra_work", "update_average (train.py:12)", pytest.approx(0.3, abs=0.01))
    ]


def test_the_terminal_and_the_page_show_the_place(tmp_path):
    report = publish([recorded(tmp_path / "c", 30_000, before=averaging)], tmp_path / "report")
    assert "   Where: update_average (train.py:12)" in report.answer
    assert (
        "<code>update_average (train.py:12)</code>" in (tmp_path / "report/index.html").read_text()
    )


def in_range(loop):
    start = loop.now
    averaging(loop)
    loop.within("ema", start)


def in_frame(loop):
    start = loop.now
    averaging(loop)
    loop.within("/home/ada/secret/train.py(10): update_average", start, "python_function")


@pytest.mark.parametrize(
    ("work", "place"),
    [
        (averaging, "aten::lerp_"),
        (in_range, "the range ema, aten::lerp_"),
        (in_frame, "update_average (train.py:10)"),
    ],
)
def test_without_samples_the_traces_own_names_are_used_and_no_folder(tmp_path, work, place):
    assert found(recorded(tmp_path, 30_000, sampled=False, before=work), "where") == [place]


@pytest.mark.parametrize(
    ("when", "name", "rule", "place", "trials"),
    [
        ("in_layer", "aten::clone", "tensor_copies", ", module layers.19 (Linear)", ["compile"]),
        ("before", "aten::clone", "extra_copies", "", []),
    ],
)
def test_compiling_is_offered_and_tried_only_where_it_reaches(
    tmp_path, when, name, rule, place, trials
):
    source = recorded(tmp_path, 30_000, **{when: lambda loop: averaging(loop, name)})
    change = "model = torch.compile(model)" if trials else ""
    assert found(source, "rule", "where", "change") == [
        (rule, f"update_average (train.py:12){place}", change)
    ]
    assert tried(source) == trials


def test_copies_in_the_loss_are_beyond_the_reach_of_compiling_the_model(tmp_path):
    def loss(loop):
        number = {"Sequence number": 1000 + loop.now}
        loop.call("aten::clone", 29_990, ("train.py", 5, "loss_of", False), **number)
        began, loop.now = loop.now, loop.now + 10
        loop.within(f"{NODE}CloneBackward0", began, "cpu_op", **number)

    source = recorded(tmp_path, 30_000, after=loss)
    assert found(source, "rule", "where", "change") == [
        ("tensor_copies", "loss_of (train.py:5)", "")
    ]
    assert tried(source) == []


@pytest.mark.parametrize(
    ("when", "op", "stack", "issuer", "rule", "place"),
    [
        (
            *("in_ddp", "broadcast", (), "ddp_buffers", "buffer_broadcast"),
            "DistributedDataParallel(broadcast_buffers=True), set in main (train.py:21)",
        ),
        (
            *("in_layer", "all_reduce", (LAYER,), "layer", "collectives_in_layer"),
            "Net.forward (model.py:8), module layers.19 (Linear)",
        ),
        (
            *("after", "all_reduce", (METRIC,), "metric", "collectives_in_metric"),
            "main (train.py:30), through Metric.sync (torchmetrics/metric.py:500)",
        ),
        (
            *("after", "all_reduce", (AVERAGE,), "loop", "collectives_in_loop"),
            "update_average (train.py:12)",
        ),
    ],
)
def test_collectives_are_told_apart_by_who_asks(tmp_path, when, op, stack, issuer, rule, place):
    source = recorded(
        tmp_path, 30_000, 2, **{when: lambda loop: loop.collective(op, 30_000, *stack)}
    )
    assert sorted(values(table("collectives", source), "issuer")) == sorted(
        ["ddp_buckets", issuer] * STEPS
    )
    assert found(source, "rule", "where", "saving_high") == [
        (rule, place, pytest.approx(0.3, abs=0.01))
    ]


def test_a_late_ranks_place_is_what_only_it_does(tmp_path):
    def on_one(loop):
        if loop.trace.rank == 1:
            averaging(loop, "aten::mm")

    loops = [Loop(rank, 2) for rank in range(2)]
    for number in range(STEPS):
        for loop in loops:
            loop.step(number, 30_000, before=on_one)
    waits = [event for event in loops[0].trace.events if event["name"].startswith("gloo:")]
    for event in loops[0].trace.events:
        wait = next((w for w in waits if 0 < event["ts"] - w["ts"] < 1000), None)
        event["ts"] += 30_000 * bool(wait and event["ts"] % STEP_US)
    for wait in waits:
        wait["dur"] += 30_000
    run = PROFILED | {"steps_ms": [[100] * STEPS] * 2, "traces": [loop.trace for loop in loops]}
    source = write_campaign(tmp_path, {"r": run | {"contexts": [one.context() for one in loops]}})
    assert found(source, "rule", "rank", "where") == [
        ("slow_rank", 1, "update_average (train.py:12)")
    ]


@pytest.mark.parametrize("samples", [[(5, 99)], [(-1, 0), (2**63, 0)], "none"])
def test_damaged_samples_cost_only_the_place(tmp_path, monkeypatch, samples):
    stacks = {"frames": [AVERAGE], "stacks": [[7]], "samples": samples, "calls": samples}
    monkeypatch.setattr(Loop, "context", lambda _: {"stacks": stacks})
    assert found(recorded(tmp_path, 30_000, before=averaging), "where") == ["aten::lerp_"]


def test_many_brief_calls_of_one_function_inside_the_model_are_found(tmp_path):
    def masking(loop):
        for _ in range(60):
            loop.call("aten::sort", 500, LAYER, ("model.py", 3, "make_mask", False))

    rows = found(recorded(tmp_path, 30_000, in_layer=masking), "rule", "where", "saving_high")
    place = "make_mask (model.py:3), module layers.19 (Linear)"
    assert rows == [("costly_function", place, pytest.approx(0.3, abs=0.01))]


@pytest.mark.parametrize("forward_us", [1000, 10_000])
def test_a_backward_pass_is_judged_against_its_forward_pass(tmp_path, forward_us):
    def looking_up(loop):
        began, number = loop.now, {"Sequence number": 1000 + loop.now // STEP_US}
        loop.call("aten::embedding", forward_us, LAYER, **number)
        loop.within("nn.Module: words (Embedding)", began)

    def backward(loop):
        began, number = loop.now, {"Sequence number": 1000 + loop.now // STEP_US}
        loop.call("aten::embedding_backward", 30_000)
        loop.within(f"{NODE}EmbeddingBackward0", began, "cpu_op", **number)

    source = recorded(tmp_path, 30_000 + forward_us, in_layer=looking_up, after=backward)
    rows = [row for row in found(source, "rule", "where", "saving_share") if "costly" in row[0]]
    # Twice the forward pass would be usual, which leaves 28 ms.
    place = "Net.forward (model.py:8), module words (Embedding)"
    expected = [("costly_backward", place, pytest.approx(0.28, abs=0.01))]
    assert rows == (expected if forward_us == 1000 else [])


def test_modules_that_run_inside_the_backward_pass_are_recomputed(tmp_path):
    def recomputing(loop):
        began = loop.now
        loop.call("aten::mm", 25_000, LAYER)
        loop.within("nn.Module: layers.0 (Linear)", began)
        loop.within(f"{NODE}CheckpointFunctionBackward", began - 1, "cpu_op")

    rows = found(recorded(tmp_path, 25_000, after=recomputing), "rule", "where", "saving_high")
    assert ("recomputation", "activation checkpointing", pytest.approx(0.25, abs=0.01)) in rows
