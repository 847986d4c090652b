"""The attention operators of GPUs, against torch's own schemas, masks and FLOP counter."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rankscope._analysis.kernels.hardware.attention import PLACES, backward_of
from rankscope._analysis.kernels.hardware.costs import cost
from rankscope._base.aten.arguments import Argument
from tests.hardware.test_flops import counted, traced

aten = torch.ops.aten
NAMES = {
    "causal": ("is_causal", "custom_mask_type"),
    "bias": ("attn_mask", "attn_bias", "bias"),
    "offsets": ("cum_seq_q", "cu_seqlens_q"),
    "window": ("window_size_left",),
}


@pytest.mark.parametrize("name", [name for name in PLACES if name != "_flash_attn_forward"])
def test_the_places_of_arguments_are_torchs(name):
    for op, places in zip((name, backward_of(name)), PLACES[name], strict=True):
        names = [argument.name for argument in getattr(aten, op).default._schema.arguments]
        assert names[op != name :][:3] == ["query", "key", "value"]
        for what, at in vars(places).items():
            assert at is None or names[at] in NAMES[what]


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("flash", (0.0, True)),
        ("efficient", (None, True, 0.0, True)),
        ("cudnn", (None, True, 0.0, True)),
    ],
)
def test_gpu_attention_as_torch_records_it(tmp_path, kind, more):
    query = torch.ones(2, 4, 32, 16, device="meta", dtype=torch.half, requires_grad=True)

    def step():
        op = getattr(aten, f"_scaled_dot_product_{kind}_attention")
        op(query, query, query, *more)[0].sum().backward()

    table = traced(step, tmp_path).table("roofline").query("family == 'attention'")
    assert table["flops"].sum() == counted(step)
    assert (table["least_flops"] / table["flops"]).tolist() == [33 / 64] * 2


def tensor(*shape):
    return Argument(shape, "c10::Half")


def scalars(*values):
    return [Argument(None, "Scalar", value=value) for value in values]


@given(*[st.integers(1, 9)] * 2, st.booleans(), *[st.integers(-1, 10)] * 2)
def test_a_window_keeps_the_scores_of_its_mask(queries, keys, causal, left, right):
    key = tensor(1, keys, 1, 1)
    inputs = [tensor(1, queries, 1, 1), key, key, *scalars(0.0, 1.0, causal, left, right)]
    found = cost("flash_attn::_flash_attn_forward", inputs)
    kept = torch.ones(queries, keys)
    if causal or right >= 0:
        kept = kept.tril(keys - queries + (0 if causal else right))
    if left >= 0:
        kept = kept.triu(keys - queries - left)
    assert found.flops - found.masked_flops == 4 * kept.sum().item()


def test_packed_sequences_are_not_taken_for_one_long_one():
    operands, absent = [tensor(1, 4096, 8, 64)] * 3, Argument(None, "")
    op = "aten::_efficient_attention_forward"
    assert cost(op, [*operands, absent, absent]).flops == 4 * 8 * 4096**2 * 64
    assert cost(op, [*operands, absent, Argument((33,), "int")]) is None


def test_a_bias_is_read_whatever_its_shape():
    found = cost("aten::_scaled_dot_product_efficient_attention", [tensor(2, 4, 16, 16)] * 4)
    assert found.read_bytes == 4 * 2 * 2 * 4 * 16 * 16
