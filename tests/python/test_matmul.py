"""Matrix products against float64."""

import math

import helpers
import pytest
import torch
from fatwood._samples.accuracy import assert_within
from helpers import FLOATS, assert_fatwood_ran

UNDER_TEST = ["mm", "addmm", "bmm", "baddbmm", "addmv", "dot"]

# Rows, depth and columns that reach each kernel, with ragged edges and split depths.
SHAPES = [(70, 900, 50), (1, 5000, 90), (9, 20_000, 9), (300, 3, 200), (3, 41, 333), (7, 1100, 67)]


def with_room(x, like):
    """Return a copy of `x`, and an output in the same storage.

    No processor leaves such a call to PyTorch for the sake of speed.
    """
    memory = x.new_full([x.numel() + like.numel()], math.nan)
    copy, out = (
        part.as_strided(model.shape, model.stride())
        for part, model in zip(memory.split([x.numel(), like.numel()]), (x, like), strict=True)
    )
    return copy.copy_(x), out


def error_of(result, exact):
    return (result.double() - exact).square().mean().sqrt()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_layer_is_accurate(dtype, transposed, shape):
    rows, depth, columns = shape
    bias, x, weight = (
        torch.randn(size).to(dtype) for size in (columns, (rows, depth), (depth, columns))
    )
    weight = weight.T.contiguous().T if transposed else weight
    wide = [each.double() for each in (bias, x, weight)]
    exact, magnitudes = torch.addmm(*wide), torch.addmm(*map(torch.abs, wide))
    stock = torch.addmm(bias, x, weight)
    x, ours = with_room(x, stock)
    with helpers.enable():
        torch.addmm(bias, x, weight, out=ours)
    assert_fatwood_ran()
    # Roundings of either sign mostly cancel, so this is far below the worst case.
    sums = 4 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps * magnitudes
    assert_within(ours, exact, sums + torch.finfo(dtype).eps / 2 * exact.abs())
    assert error_of(ours, exact) <= max(2 * error_of(stock, exact), 4e-7 * math.sqrt(depth))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_beta_of_zero_ignores_nans(dtype, on_fatwood):
    nans, ones = torch.full((9, 9), math.nan, dtype=dtype), torch.ones(9, 9, dtype=dtype)
    for result in (
        nans.addmm(ones, ones, beta=0),
        nans[0].addmv(ones, ones[0], beta=0),
        nans[None].clone().baddbmm_(ones[None], ones[None], beta=0),
    ):
        assert result.unique().tolist() == [9]


def test_a_factor_may_be_the_output(on_fatwood):
    x, w = torch.randn(2, 12, 12)
    wanted = x + x @ w
    torch.testing.assert_close(x.addmm_(x, w), wanted)
