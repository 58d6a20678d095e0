"""Pointwise calls on the shapes and values that have paths of their own."""

import math

import pytest
import torch
from helpers import assert_fatwood_ran, aten, compare


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("plane", [(2, 2), (3, 3), (12, 3), (2, 64), (3, 100), (2, 3, 5)])
def test_batches_of_tiny_planes_stay_with_fatwood(plane, dtype):
    shape = (9001 // math.prod(plane), *plane)
    x, y = torch.randint(9, (2, *shape)).to(dtype)
    larger = torch.randint(9, [size + 1 for size in shape]).to(dtype)
    crop = tuple(slice(size) for size in shape)
    row, column, turned = y[:, :1].clone(), y[..., :1].clone(), y.mT.contiguous().mT

    def in_crop(change):
        whole = larger.clone()
        change(whole[crop])
        return whole

    for call in (
        lambda: x + row,
        lambda: row * column,
        lambda: x + turned,
        turned.contiguous,
        larger[crop].double,
        lambda: in_crop(lambda part: part.add_(row)),
        lambda: in_crop(lambda part: part.copy_(turned)),
        lambda: in_crop(lambda part: part.fill_(3)),
    ):
        compare(call, rtol=0, atol=0)
        assert_fatwood_ran()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_result_does_not_depend_on_unusual_neighbours(dtype, on_fatwood):
    """Functions branch on whole vectors, and each branch must give a lane the same bits."""
    functional = torch.nn.functional
    x = torch.tensor([0.0, -0.0, 0.7, 3.0, 100.0, 70000.0, 1e9] * 16, dtype=dtype)
    for function in (
        torch.sin,
        torch.tan,
        lambda x: x.fmod(0.3),
        lambda x: x.float().pow(4),
        functional.elu,
        lambda x: aten.elu_backward(torch.ones_like(x), 1.5, 2, 3, False, x),
    ):
        for neighbour in (-1.0, 0.0, 1e30, math.inf):
            mixed = torch.stack([x, torch.full_like(x, neighbour)], 1).flatten()
            alone, among = function(x), function(mixed)[::2].contiguous()
            assert torch.equal(alone.view(torch.uint8), among.view(torch.uint8))


def test_elu_keeps_the_sign_of_zero():
    x = torch.tensor([0.0, -0.0, 2.0] * 16 + [0.0, -0.0, -2.0] * 16)
    compare(lambda: torch.nn.functional.elu(x, alpha=-1.0).signbit())
