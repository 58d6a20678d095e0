"""Attention and its gradients against its definition in float64."""

import math
from functools import partial

import fatwood
import helpers
import pytest
import torch
import torch.nn.functional as F
from fatwood._library import default_tier
from fatwood._samples.accuracy import assert_within
from helpers import FLOATS, assert_fatwood_ran, aten
from torch.testing._internal.common_methods_invocations import op_db

FORWARD = "_scaled_dot_product_flash_attention_for_cpu"
MULTI_HEAD = "_native_multi_head_attention"
UNDER_TEST = [
    FORWARD,
    f"{FORWARD}_backward",
    "scaled_dot_product_attention",
    MULTI_HEAD,
    "_masked_softmax",
]
flash = getattr(aten, FORWARD)

# Batch, heads, heads of keys, queries, keys and width. They reach ragged panels, several blocks and
# chunks, panels that span heads, split backwards, and decoding in one piece and in several.
SHAPES = [
    (2, 3, 3, 49, 49, 32),
    (1, 2, 1, 290, 330, 20),
    (9, 4, 2, 21, 150, 7),
    (2, 8, 2, 1, 700, 64),
    (2, 2, 2, 3, 40, 19),
    (1, 24, 1, 1, 170, 16),
]
MASKS = ["none", "causal", "padding", "window", "bias"]


def make_inputs(shape, dtype):
    """Return the query, key and value, and a gradient of the result."""
    batch, heads, key_heads, queries, keys, width = shape
    sizes = [(queries, heads), (keys, key_heads), (keys, key_heads), (queries, heads)]
    return [torch.randn(batch, *size, width).to(dtype).transpose(1, 2) for size in sizes]


def make_options(kind, shape, dtype):
    batch, heads, _, queries, keys, _ = shape
    key, query = torch.arange(keys), torch.arange(queries)[:, None]
    if kind == "padding":
        begin, end = (torch.randint(keys // 2, (batch, 1, 1, 1)) + at for at in (0, keys // 2))
        return {"attn_mask": (key >= begin) & (key <= end)}
    if kind == "window":
        return {"attn_mask": ((key - query).abs() < 9) & (query % 11 != 5)}
    if kind == "bias":
        return {"attn_mask": torch.randn(1, heads, queries, keys).to(dtype), "scale": 0.125}
    return {"is_causal": kind == "causal"}


def with_gradients(function, inputs, **options):
    *factors, gradient = inputs
    factors = [x.detach().requires_grad_() for x in factors]
    result = function(*factors, **options)
    return [result.detach(), *torch.autograd.grad(result, factors, gradient)]


def attend(*factors, **options):
    return F.scaled_dot_product_attention(*factors, **options, enable_gqa=True)


def in_float64(inputs, **options):
    """PyTorch's math back end is the definition."""
    if "attn_mask" in options and options["attn_mask"].is_floating_point():
        options["attn_mask"] = options["attn_mask"].double()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return with_gradients(attend, [x.double() for x in inputs], **options)


def assert_accurate(ours, stock, exact):
    """A result's terms are about as large as its largest element."""
    for index, (got, theirs, wanted) in enumerate(zip(ours, stock, exact, strict=True)):
        assert got.dtype == theirs.dtype
        eps = torch.finfo(got.dtype).eps
        sums = 32 * torch.finfo(torch.promote_types(got.dtype, torch.float32)).eps
        # The gradients of queries and keys come from the result, which has been rounded.
        sums += eps * (index in (1, 2))
        assert_within(got, wanted, eps / 2 * wanted.abs() + sums * max(wanted.abs().max(), 1))
        if got.dtype is not torch.float64 and wanted.any():
            errors = [(x - wanted).square().mean().sqrt() for x in (got, theirs)]
            assert errors[0] <= max(2 * errors[1], eps * wanted.square().mean().sqrt())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_attention_is_accurate(shape, kind, dtype):
    inputs, options = make_inputs(shape, dtype), make_options(kind, shape, dtype)
    stock, exact = with_gradients(attend, inputs, **options), in_float64(inputs, **options)
    with helpers.enable():
        ours = with_gradients(attend, inputs, **options)
    assert len(fatwood.stats()) == 2
    if helpers.FORCED_TIER:
        assert_fatwood_ran()
    assert [x.stride() for x in ours] == [x.stride() for x in stock]
    assert_accurate(ours, stock, exact)


@pytest.mark.parametrize("queries", [4, 20])
@pytest.mark.parametrize("keys", [3, 600])
def test_special_values_stay_in_their_rows(queries, keys, on_fatwood):
    query, key, value, _ = make_inputs((1, 1, 1, queries, keys, 16), torch.float32)
    mask = torch.zeros(queries, keys)
    mask[0], mask[1], mask[2, 1] = -math.inf, torch.finfo().min, math.inf
    query[0, 0, 3, 5] = math.nan
    result, logsumexp = (x[0, 0] for x in flash(query, key, value, attn_mask=mask))
    assert not result[0].any()
    assert logsumexp[:2].tolist() == [0, torch.finfo().min]
    torch.testing.assert_close(result[1], value[0, 0].mean(0))
    assert result[2:4].isnan().all()
    assert result[4:].isfinite().all()


def test_later_blocks_may_have_far_larger_scores(on_fatwood):
    query, key = torch.ones(1, 1, 20, 1), torch.arange(700.0).view(1, 1, -1, 1) * 300
    for rows in (1, 20):
        assert flash(query[:, :, :rows], key, key)[0].unique().tolist() == [699 * 300]


def test_the_features_may_be_strided(on_fatwood):
    """Stock's kernel takes them to be dense."""
    factors = [torch.randn(1, 2, 8, 30).mT for _ in range(3)]
    torch.testing.assert_close(flash(*factors), flash(*(x.contiguous() for x in factors)))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ((1, 4, 5, 8), (1, 4, 5, 8), "`key` has shape"),
        ((2, 3, 5, 8), (2, 3, 5, 8), "no multiple"),
        ((2, 4, 5, 8), (2, 4, 9, 8), "`value` has shape"),
    ],
)
def test_what_stock_would_read_out_of_bounds_raises(key, value, message, enabled):
    with pytest.raises(RuntimeError, match=message):
        flash(torch.ones(2, 4, 5, 8), torch.ones(key), torch.ones(value))


def seeded(function, *args, **kwargs):
    """Return the result, and the generator's state after it."""
    torch.manual_seed(1)
    return function(*args, **kwargs), torch.get_rng_state()


def assert_dropout_ran():
    ran = "fatwood::_attention_with_dropout" in fatwood.stats()
    assert ran == (default_tier() != "portable")


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize("shape", SHAPES[1:4], ids=str)
def test_dropout_drops_what_stock_drops(shape, kind, dtype):
    inputs, options = make_inputs(shape, dtype), make_options(kind, shape, dtype)
    stock, state = seeded(with_gradients, attend, inputs, dropout_p=0.3, **options)
    exact, _ = seeded(in_float64, inputs, dropout_p=0.3, **options)
    with helpers.enable():
        ours, our_state = seeded(with_gradients, attend, inputs, dropout_p=0.3, **options)
    assert_dropout_ran()
    assert torch.equal(our_state, state)
    assert ours[0].stride() == stock[0].stride()
    assert_accurate(ours, stock, exact)


def test_dropout_has_the_gradients_of_a_row_under_a_vast_mask():
    inputs, mask = make_inputs((1, 2, 2, 5, 9, 8), torch.float32), torch.zeros(5, 9)
    mask[1] = torch.finfo().min
    both_ways = partial(with_gradients, attend, inputs, attn_mask=mask, dropout_p=0.5)
    helpers.compare(lambda: [x.contiguous() for x in seeded(both_ways)[0]])
    assert_dropout_ran()


@pytest.mark.parametrize("kind", ["causal", "window"])
def test_dropout_allows_a_double_backward_and_later_writes(kind):
    shape = (2, 4, 2, 7, 6, 5)
    *leaves, _ = (x.requires_grad_() for x in make_inputs(shape, torch.float64))
    options = make_options(kind, shape, torch.float64)

    def second_gradients():
        query, key, value = (x * 1 for x in leaves)
        result = attend(query, key, value, dropout_p=0.25, **options).mul_(3)
        query.zero_()
        first = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(x.square().sum() for x in first), leaves)
        return [x.contiguous() for x in (*first, *second)]

    helpers.compare(lambda: seeded(second_gradients))
    assert_dropout_ran()


@pytest.mark.parametrize(
    "options",
    [
        {"attn_mask": torch.ones(3, 9)},
        {"attn_mask": torch.ones(5, 9, requires_grad=True)},
        {"attn_mask": torch.ones(5, 9), "is_causal": True},
        {"dropout_p": 1},
        {"dropout_p": 2},
    ],
)
def test_other_calls_with_dropout_go_to_pytorch(options):
    factors = make_inputs((1, 2, 2, 5, 9, 8), torch.float32)[:3]
    assert not helpers.compare(
        lambda: seeded(attend, *factors, **{"dropout_p": 0.5} | options)
    ).calls


def test_the_operator_with_dropout_passes_opcheck(enabled):
    *factors, _ = (x.requires_grad_() for x in make_inputs((2, 4, 2, 5, 9, 8), torch.float32))
    arguments = *factors, torch.rand(2, 4, 5, 9) < 0.5, None, 0.5, True, None
    torch.library.opcheck(torch.ops.fatwood._attention_with_dropout.default, arguments)


def test_pytorchs_own_samples():
    info = next(info for info in op_db if info.name == "nn.functional.scaled_dot_product_attention")

    def both_ways(sample):
        factors = sample.input, *sample.args
        result = info(*factors, **sample.kwargs)
        return result, [x.contiguous() for x in torch.autograd.grad(result, factors, result)]

    samples = info.sample_inputs_func(info, "cpu", torch.float64, True)
    outcomes = helpers.attempt_on_both([partial(both_ways, sample) for sample in samples])
    for stock, ours in outcomes:
        helpers.assert_same_outcome(ours, stock)
    assert any(f"aten::{FORWARD}_backward" in ours.calls for _, ours in outcomes)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("masks", ["", "padding", "causal", "padding and causal"])
@torch.no_grad()
def test_an_encoder_layer_is_as_accurate_as_stocks(masks, dtype):
    layer = torch.nn.TransformerEncoderLayer(48, 4, 32, batch_first=True, dtype=dtype).eval()
    layer.self_attn.in_proj_bias.normal_()
    x = torch.randn(3, 170, 48).to(dtype)
    # The last sequence has no key, and so gives NaN.
    padding = torch.arange(170) >= torch.tensor([[170], [20], [0]]) if "padding" in masks else None
    causal = torch.ones(170, 170, dtype=torch.bool).triu(1) if "causal" in masks else None
    stock = layer(x, causal, padding)
    with helpers.enable():
        ours = layer(x, causal, padding)
    assert f"aten::{MULTI_HEAD}" in fatwood.stats()
    if helpers.FORCED_TIER:
        assert_fatwood_ran()
    exact = layer.double()(x.double(), causal, padding)
    assert_within(ours, exact, 16 * torch.finfo(dtype).eps * (1 + exact.abs()))
    errors = [(y - exact).nan_to_num().norm() for y in (ours, stock)]
    assert errors[0] <= max(2 * errors[1], 1e-12)


@torch.no_grad()
def test_weights_come_from_the_masked_softmax():
    layer, x = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[3], [0]])
    calls = helpers.compare(lambda: layer(x, x, x, padding)).calls
    assert "torch" not in calls["aten::_masked_softmax"]
