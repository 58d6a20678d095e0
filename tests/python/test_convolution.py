"""Convolutions under enable(). tests/c/test_convolution.c covers each algorithm by itself."""

import copy
import itertools
from functools import partial

import helpers
import pytest
import torch
import torch.nn.functional as F
from fatwood._library import default_tier
from helpers import FORCED_TIER, aten
from torch import nn

UNDER_TEST = ["convolution", "convolution_backward", "_slow_conv2d_forward"]

pytestmark = pytest.mark.skipif(
    default_tier() in ("portable", "neon") and not FORCED_TIER,
    reason="this processor leaves all but tiny convolutions to PyTorch",
)


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def both_ways(x, weight, grad=None, stride=1, dilation=1, groups=1, transposed=False):
    """Return the result, the gradients of `x` and `weight`, and the gradient that was used."""
    padding = [(taps - 1) * dilation // 2 for taps in weight.shape[2:]]
    geometry = [stride], padding, [dilation], transposed, [0], groups
    y = aten.convolution(x, weight, None, *geometry)
    grad = torch.randn_like(y) if grad is None else grad
    mask = [True, True, False]
    return y, *aten.convolution_backward(grad, x, weight, None, *geometry, mask)[:2], grad


# The input's shape, the weights' and other options. Winograd's algorithm takes them all.
WINOGRAD = [
    ((2, 64, 28, 28), (64, 64, 3, 3), {}),
    ((1, 512, 14, 14), (96, 512, 3, 3), {}),
    ((16, 32, 48, 48), (32, 32, 3, 3), {}),
    ((1, 48, 30, 30), (64, 48, 5, 5), {}),
    ((1, 64, 32, 32), (64, 64, 3, 3), {"dilation": 2}),
    ((1, 128, 32, 32), (128, 128, 4, 4), {"stride": 2}),
    ((1, 128, 16, 16), (128, 64, 4, 4), {"stride": 2, "transposed": True}),
    ((1, 128, 900), (128, 128, 7), {}),
    ((1, 64, 8, 12, 12), (48, 64, 3, 3, 3), {}),
]


@pytest.mark.parametrize("data", [torch.randn, torch.rand, lambda s: torch.randn(s).relu()])
@pytest.mark.parametrize(("shape", "weights", "options"), WINOGRAD)
def test_fewer_multiplications_keep_their_bound(shape, weights, options, data):
    x, weight = data(shape), data(weights) if data is torch.rand else torch.randn(weights)
    with helpers.enable():
        *ours, grad = both_ways(x, weight, **options)
    helpers.assert_fatwood_ran()
    exact = both_ways(x.double(), weight.double(), grad.double(), **options)
    for got, wanted in zip(ours, exact, strict=False):
        assert (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()
        assert (got - wanted).norm() <= 2e-6 * wanted.norm()


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
@pytest.mark.parametrize("batch", [1, 16])
def test_a_special_value_stays_in_its_window(on_fatwood, batch, bad):
    x, wanted = torch.ones(batch, 128, 12, 12), torch.full((batch, 128, 10, 10), 128 * 9.0)
    x[0, 7, 5, 6], wanted[0, :, 3:6, 4:7] = bad, bad
    got = F.conv2d(x, torch.ones(128, 128, 3, 3))
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=0, equal_nan=True)


def test_windows_of_zeros_give_the_bias_exactly(on_fatwood):
    x, layer = torch.randn(2, 64, 24, 24), nn.Conv2d(64, 64, 3, padding=1)
    x[..., 9:] = 0
    assert (layer(x)[..., 10:] == layer.bias.view(-1, 1, 1)).all()


def test_a_strided_1x1_layer_of_few_last_channels(on_fatwood):
    """Stock's backward writes out of bounds."""
    x, weight = last(torch.randn(32, 4, 32, 32)), last(torch.randn(8, 4, 1, 1))
    _, of_x, of_weight, grad = both_ways(x, weight, stride=2)
    wanted = torch.zeros_like(x)
    wanted[..., ::2, ::2] = torch.einsum("nohw,oi->nihw", grad, weight.squeeze())
    torch.testing.assert_close(of_x, wanted)
    wanted = torch.einsum("nohw,nihw->oi", grad.double(), x[..., ::2, ::2].double())
    torch.testing.assert_close(of_weight.squeeze(), wanted.float(), rtol=0, atol=2e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_results_have_stocks_layout(axes, dtype):
    choices = itertools.product([1, 2], [1, 2], [1, 3], [False, True], *[[torch.clone, last]] * 2)
    for batch, groups, taps, transposed, of_x, of_weight in choices:
        x = of_x(torch.zeros(batch, 4, *[5] * axes, dtype=dtype))
        weight = of_weight(torch.zeros(4, 4 // groups, *[taps] * axes, dtype=dtype))
        call = partial(both_ways, x, weight, groups=groups, transposed=transposed)
        stock = call()[:3]
        with helpers.enable():
            ours = call()[:3]
        for got, wanted in zip(ours, stock, strict=True):
            assert got.squeeze().stride() == wanted.squeeze().stride()
    assert helpers.tiers_used() - {"torch"}


def test_the_switch_of_onednn_changes_nothing(on_fatwood):
    x, weight = last(torch.randn(2, 16, 6, 9, 9)), torch.randn(16, 16, 3, 3, 3)
    usual = both_ways(x, weight)
    with torch.backends.mkldnn.flags(enabled=False):
        again = both_ways(x, weight, usual[-1])
    torch.testing.assert_close(again, usual, rtol=0, atol=0, check_stride=True)


def test_a_write_that_pytorch_cannot_see_changes_the_weights(on_fatwood):
    x, layer = torch.randn(2, 32, 16, 16), nn.Conv2d(32, 32, 3, bias=False)
    before = layer(x)
    layer.weight.detach().numpy()[:] *= 2
    assert torch.equal(layer(x), 2 * before)


@pytest.mark.parametrize("mask", list(itertools.product([False, True], repeat=3))[1:])
@pytest.mark.parametrize("batch", [0, 2])
def test_only_the_gradients_that_are_asked_for(batch, mask):
    tensors = [torch.randn(shape) for shape in ((batch, 6, 5), (batch, 4, 7), (6, 4, 3))]
    backward = partial(aten.convolution_backward, *tensors, [6], [1], [0], [1], False, [0], 1)
    stock = backward([True] * 3)
    with helpers.enable():
        ours = backward(list(mask))
    helpers.assert_fatwood_ran()
    torch.testing.assert_close(ours, [x if on else None for x, on in zip(stock, mask, strict=True)])


def test_a_gradient_of_the_wrong_shape_is_refused(enabled):
    grad, x, weight = torch.ones(2, 6, 3, 3), torch.ones(2, 4, 9, 9), torch.ones(6, 4, 3, 3)
    with pytest.raises(RuntimeError, match=r"`grad_output` has shape \[2, 6, 3, 3\]"):
        aten.convolution_backward(grad, x, weight, None, [1], [0], [1], False, [0], 1, [True] * 3)


def test_the_slow_form_keeps_the_strides_of_its_output():
    x, layer = torch.randn(2, 5, 20, 30), nn.Conv2d(5, 7, 3, stride=(1, 2), padding=1)
    options = layer.weight, layer.kernel_size, layer.bias, layer.stride, layer.padding
    with torch.no_grad():
        stock = layer(x)
        ours = torch.empty(*stock.shape, 2)[..., 0]
        with helpers.enable():
            aten._slow_conv2d_forward.output(x, *options, output=ours)
    helpers.assert_fatwood_ran()
    torch.testing.assert_close(ours, stock)


def test_training_follows_stock():
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, 2, 2), nn.GELU(), nn.Conv2d(32, 32, 3, padding=1), nn.GELU()),
        *(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 16, 1), nn.GELU()),
        nn.ConvTranspose2d(16, 3, 4, 2, 1),
    )
    images = F.interpolate(torch.randn(4, 3, 6, 6), 32, mode="bicubic")

    def losses():
        own, values = copy.deepcopy(model), []
        optimizer = torch.optim.SGD(own.parameters(), lr=0.1)
        for _ in range(30):
            optimizer.zero_grad()
            values.append(F.mse_loss(own(images), images))
            values[-1].backward()
            optimizer.step()
        return torch.stack(values).detach()

    stock = losses()
    with helpers.enable():
        ours = losses()
    helpers.assert_fatwood_ran()
    assert ours[-1] < 0.99 * ours[0]
    torch.testing.assert_close(ours, stock, rtol=1e-5, atol=0)
