"""Shapes for which the resampling and window engines have paths of their own."""

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import SPATIAL, assert_fatwood_ran

UNDER_TEST = SPATIAL


def resized(size, mode, **options):
    return lambda x: F.interpolate(x, size, mode=mode, **options)


def sampled(x):
    # Sixteenths keep the coordinates exact.
    grid = torch.randint(-18, 18, (len(x), 9, 30, 2), generator=torch.Generator().manual_seed(1))
    return F.grid_sample(x, grid.to(x.dtype) / 16, align_corners=False)


# A function, its input's shape, and whether that has its channels last.
CASES = {
    "groups of tiny planes": (resized((6, 4), "nearest"), (3, 25, 3, 2), False),
    "groups of few channels": (resized((2, 3), "nearest"), (23, 3, 4, 4), True),
    "chunks that share a pattern": (resized(8, "nearest"), (3, 1001, 4), False),
    "a long window": (lambda x: F.adaptive_avg_pool2d(x, 2), (1, 1, 2, 32768), False),
    "a long filter": (resized((1, 4), "bilinear", antialias=True), (1, 1, 1, 32768), False),
    "two long rows": (resized(12288, "linear"), (1, 2, 6144), False),
    "sparse long rows": (resized(128, "linear"), (1, 20, 8192), False),
    "narrow patches": (lambda x: F.unfold(x, 2, stride=2), (3, 5, 4, 36), False),
    "tiny patches": (lambda x: F.unfold(x, (2, 3), stride=(2, 3)), (3, 50, 4, 6), True),
    "sparse maxima": (lambda x: F.adaptive_max_pool2d(x, 2), (2, 5, 16, 16), False),
    "maxima that windows share": (lambda x: F.max_pool2d(x, 24, 8), (2, 5, 48, 48), False),
    "maxima of two channels": (lambda x: F.max_pool2d(x, 3, 2, 1), (2, 2, 20, 21), True),
    "pixels of two channels": (sampled, (2, 2, 8, 8), True),
    "pixels of three channels": (sampled, (2, 3, 8, 8), True),
    "few points and many channels": (sampled, (1, 150, 8, 8), False),
}


@pytest.fixture
def _many_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(8)
    yield
    torch.set_num_threads(usual)


def both_ways(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    weights = torch.empty_like(y).copy_((torch.arange(y.numel()) % 13 + 1).view(y.shape))
    return y.detach(), torch.autograd.grad(y, x, weights)[0]


@pytest.mark.usefixtures("_many_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype):
    function, shape, channels_last = CASES[name]
    x = torch.randint(1, 200, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    exact = both_ways(function, x.double())
    with fatwood.enable(only=SPATIAL):
        ours = both_ways(function, x.to(memory_format=torch.channels_last) if channels_last else x)
    assert_fatwood_ran()
    # No term is negative, so each element has a relative bound.
    rtol = 2e-5 if dtype == torch.float32 else torch.finfo(dtype).eps / 1.99
    torch.testing.assert_close([t.double() for t in ours], list(exact), rtol=rtol, atol=0)
