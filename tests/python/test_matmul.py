"""Matrix products against float64."""

import math

import helpers
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, FORCED_TIER, assert_fatwood_ran

UNDER_TEST = ["mm", "addmm", "bmm", "baddbmm", "addmv", "dot", "_slow_conv2d_forward"]

large = pytest.mark.skipif(not FORCED_TIER, reason="some processors leave these to PyTorch")


def error_of(result, exact):
    return (result.double() - exact).square().mean().sqrt()


@large
@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("shape", [(70, 900, 50), (1, 5000, 90), (9, 20_000, 9), (300, 3, 200)])
def test_a_layer_is_about_as_accurate_as_stocks(dtype, shape):
    rows, depth, columns = shape
    given = [torch.randn(size).to(dtype) for size in ((rows, depth), (columns, depth), columns)]
    exact, stock = F.linear(*(x.double() for x in given)), F.linear(*given)
    with helpers.enable():
        ours = F.linear(*given)
    assert_fatwood_ran()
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


@large
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_that_misses_onednn(layout):
    x = torch.randn(2, 5, 20, 30, dtype=torch.float64).contiguous(memory_format=layout)
    convolve = torch.nn.Conv2d(5, 7, 3, stride=(1, 2), padding=1).double()
    helpers.compare(lambda: convolve(x))
    assert_fatwood_ran()
