"""A sample counts once, however four real ranks share the work on batches of 8."""

import json
import sys
from importlib.util import find_spec

import pytest

from rankscope._pipeline.store.context import convert_context
from rankscope._pipeline.store.replicas import sharing_of
from rankscope._pipeline.store.samples import counted_once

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
    ],
    16: [
        "dtensor_sharded",
        "megatron_with_ddp",
        "megatron_outside_the_model",
        "one_forward_one_backward_with_ddp",
        "pipeline_by_hand",
        "context_parallel_with_ddp",
        "ring_attention_with_ddp",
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
def seen(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    assert capture("layouts.py", folder, ranks=4, captured=False).codes == [0] * 4
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]

    def of(layout):
        own = dict(enumerate(found[layout] for found in ranks))
        facts = {rank: convert_context(one["context"])[0] for rank, one in own.items()}
        sharing = sharing_of(facts, 4)
        counts = {rank: one["samples"] for rank, one in own.items() if one["samples"]}
        return counted_once(counts, sharing.replicas), sharing.doubt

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


@pytest.mark.skipif(not find_spec("horovod"), reason="needs horovod: run tools/install-horovod")
def test_a_model_that_is_split_through_horovod_shares_its_samples(capture):
    launcher = ["mpiexec", "-n", "2", sys.executable]
    job = capture("horovod_split_model.py", launcher=launcher, profiler="none")
    facts = {rank: convert_context(job.record(rank)["context"])[0] for rank in range(2)}
    assert sharing_of(facts, 2).replicas == {0: 0, 1: 0}
