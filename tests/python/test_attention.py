"""Attention and its gradients against its definition in float64."""

import math

import fatwood
import helpers
import pytest
import torch
import torch.nn.functional as F
from fatwood._samples.accuracy import assert_within
from helpers import FLOATS, assert_fatwood_ran, aten

FORWARD = "_scaled_dot_product_flash_attention_for_cpu"
UNDER_TEST = [FORWARD, f"{FORWARD}_backward"]
flash, flash_backward = (getattr(aten, name) for name in UNDER_TEST)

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
        assert (got.dtype, got.stride()) == (theirs.dtype, theirs.stride())
        eps = torch.finfo(got.dtype).eps
        sums = 32 * torch.finfo(torch.promote_types(got.dtype, torch.float32)).eps
        # The gradients of queries and keys come from the result, which has been rounded.
        sums += eps * (index in (1, 2))
        assert_within(got, wanted, eps / 2 * wanted.abs() + sums * max(wanted.abs().max(), 1))
        if got.dtype is not torch.float64:
            errors = [(x - wanted).square().mean().sqrt() for x in (got, theirs)]
            assert errors[0] <= max(2 * errors[1], eps * wanted.square().mean().sqrt(), 1e-7)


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
