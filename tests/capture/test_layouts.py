"""A sample counts once, however four real ranks share the work on batches of 8."""

import json
import sys
from importlib.util import find_spec

import pytest

from rankscope._pipeline.store.context import convert_context
from rankscope._pipeline.store.replicas import sharing_of
from rankscope._pipeline.store.roles import stated_groups
from rankscope._pipeline.store.samples import counted_once
from rankscope._pipeline.store.schema import Schedule

pytestmark = pytest.mark.slow

SAMPLES = {
    32: [
        "ddp_with_buffers_and_metrics",
        "ddp_compiled",
        "ddp_with_contrastive_loss",
        "sharded",
        "gradients_reduced_by_hand",
        "gradients_reduced_in_hooks",
        "gradients_passed_round_a_ring",
        "experts_on_a_named_dimension",
    ],
    16: [
        "dtensor_sharded",
        "megatron_with_ddp",
        "megatron_outside_the_model",
        "one_forward_one_backward_with_ddp",
        "pipeline_by_hand",
        "context_parallel_with_ddp",
        "ring_attention_with_ddp",
        "language_model_without_bubbles",
    ],
    8: [
        "dtensor",
        "dtensor_compiled",
        "dtensor_as_input",
        "megatron",
        "megatron_by_columns",
        "megatron_in_the_backward_pass_only",
        "megatron_functional",
        "gpipe",
        "interleaved",
    ],
}


@pytest.fixture(scope="module")
def recorded(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    assert capture("layouts.py", folder, ranks=4, captured=False).codes == [0] * 4
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]

    def of(layout):
        own = dict(enumerate(found[layout] for found in ranks))
        facts = {rank: convert_context(one["context"])[0] for rank, one in own.items()}
        return own, facts

    return of


@pytest.fixture(scope="module")
def seen(recorded):
    def of(layout, count="samples"):
        own, facts = recorded(layout)
        sharing = sharing_of(facts, 4)
        counts = {rank: one[count] for rank, one in own.items() if one[count]}
        once = counted_once(counts, sharing.replicas)
        return once and once * (sharing.sequence_parts if count == "tokens" else 1), sharing.doubt

    return of


@pytest.mark.parametrize(
    ("layout", "samples"), [(name, count) for count, names in SAMPLES.items() for name in names]
)
def test_each_sample_counts_once(seen, layout, samples):
    assert seen(layout) == (samples, None)


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        ("dtensor_with_split_input", "split the first dimension"),
        ("megatron_compiled", "compiled code"),
        ("pipeline_by_another_library", "handed a gradient"),
        ("megatron_by_columns_with_a_shared_layer", "exchange activations"),
        ("gathered_sequences_with_ddp", "exchange activations"),
        ("experts_with_ddp", "exchange activations"),
    ],
)
def test_where_the_exchanges_allow_two_readings_there_is_no_count(seen, layout, reason):
    samples, doubt = seen(layout)
    assert samples is None
    assert reason in doubt


@pytest.mark.parametrize(
    ("layout", "tokens"),
    [
        ("language_model_with_accumulation", 4 * 8 * 5),
        ("language_model_split_and_sharded", 2 * 8 * 5),
        ("language_model_over_split_sequences", 2 * 8 * 12),
        ("language_model_without_bubbles", 2 * 8 * 5),
        ("recommender", None),
        ("sharded", None),
    ],
)
def test_each_token_of_a_language_model_counts_once(seen, layout, tokens):
    assert seen(layout, "tokens") == (tokens, None)


def test_a_ring_written_by_hand_leaves_open_how_sequences_are_divided(recorded):
    assert sharing_of(recorded("ring_attention_with_ddp")[1], 4).sequence_parts is None


@pytest.mark.parametrize(
    ("layout", "across", "within"),
    [
        ("sharded", "data", "shard"),
        ("dtensor_sharded", "shard", "tensor"),
        ("one_forward_one_backward_with_ddp", "data", "pipeline"),
        ("experts_on_a_named_dimension", "data", "expert"),
    ],
)
def test_the_program_states_the_roles_of_its_groups(recorded, layout, across, within):
    found = {g.members: g.role for g in stated_groups(recorded(layout)[1], [], {}, 4)}
    found.pop((0, 1, 2, 3), None)
    assert found == {(0, 2): across, (1, 3): across, (0, 1): within, (2, 3): within}


def test_a_pipeline_states_its_schedule_and_whom_each_number_in_its_group_means(recorded):
    facts = recorded("language_model_without_bubbles")[1]
    assert facts[0].schedule == Schedule("ScheduleInterleavedZeroBubble", 4, 4)
    assert [facts[rank].peers for rank in range(4)] == [[(1, 1)], [(0, 0)], [(1, 3)], [(0, 2)]]


@pytest.mark.skipif(not find_spec("horovod"), reason="needs horovod: run tools/install-horovod")
def test_a_model_that_is_split_through_horovod_shares_its_samples(capture):
    launcher = ["mpiexec", "-n", "2", sys.executable]
    job = capture("horovod_split_model.py", launcher=launcher, profiler="none")
    facts = {rank: convert_context(job.record(rank)["context"])[0] for rank in range(2)}
    assert sharing_of(facts, 2).replicas == {0: 0, 1: 0}
