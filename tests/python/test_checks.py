"""The comparisons that the other tests and `fatwood check-backend` rely on must be able to fail."""

import math

import pytest
import torch
from fatwood._samples import make_arguments
from fatwood._samples.accuracy import assert_accurate
from helpers import FLOATS, Outcome, assert_near_stock_or_float64


def nudge(x):
    """Move the last element by a few roundings of a half, or a thousand of a wider dtype."""
    x.view(-1)[-1] *= 1 + (3 if x.itemsize == 2 else 1000) * torch.finfo(x.dtype).eps


FAULTS = [
    torch.Tensor.zero_,
    nudge,
    lambda x: x.view(-1)[-1].fill_(math.nan),
    lambda x: x.view(-1)[-1].fill_(math.inf),
]
CALLS = {
    "_softmax": lambda x: x.softmax(1),
    "exp": torch.exp,
    "mean": lambda x: x.mean(0),
    "mm": lambda x: x.T @ x,
    "native_layer_norm": lambda x: torch.layer_norm(x, x.shape[1:]),
}


def check_a_sample(operator, x, got):
    call = CALLS[operator]
    assert_accurate(operator, [x], got, call(x), call(x.double()))


def check_an_opinfo(operator, x, got):
    ours, call = Outcome(got, calls={operator: {}}), CALLS[operator]
    assert_near_stock_or_float64(ours, Outcome(call(x)), call, [x])


@pytest.mark.parametrize("check", [check_a_sample, check_an_opinfo])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("operator", CALLS)
def test_a_rounded_result_passes_and_a_spoilt_one_fails(operator, dtype, check):
    x = torch.linspace(-3, 3, 5 * 301).view(301, 5).T.contiguous().to(dtype)
    right = CALLS[operator](x.double()).to(dtype)
    check(operator, x, right)
    for spoil in FAULTS:
        wrong = right.clone()
        spoil(wrong)
        with pytest.raises(AssertionError, match="wrong"):
            check(operator, x, wrong)


@pytest.mark.parametrize("name", ["aten::max_pool2d_with_indices", "aten::avg_pool3d"])
def test_samples_can_be_made_in_dtypes_that_stock_refuses(name):
    assert all(make_arguments(name, seed) for seed in range(40))
