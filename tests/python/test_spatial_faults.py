"""Small inputs on which resampling and window operators have gone wrong, many of them in stock."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, SPATIAL, assert_fatwood_ran, aten, compare, grad, ramp
from spatial import INTERPOLATIONS

UNDER_TEST = SPATIAL

NAN, INF = math.nan, math.inf
halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
MODES = [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]
modes = pytest.mark.parametrize(
    ("mode", "axes", "antialias"),
    [(*mode, False) for mode in MODES] + [(*mode, True) for mode in MODES[1:3]],
)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


layouts = pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])


@modes
@pytest.mark.parametrize("scale", [1.25, 0.7])
def test_the_backward_of_a_scale_that_may_keep_the_size(mode, axes, antialias, scale, on_fatwood):
    def resize(x):
        return F.interpolate(x, scale_factor=scale, mode=mode, antialias=antialias)

    shape = [2] * (axes - 1) + [3]
    basis = torch.eye(math.prod(shape)).view(-1, 1, *shape)
    matrix = resize(basis)
    weights = ramp(1, *matrix.shape[1:]) + 1
    wanted = matrix.flatten(1) @ weights.flatten()
    torch.testing.assert_close(grad(resize, basis[:1], weights).flatten(), wanted)


@pytest.mark.parametrize("dtype", FLOATS)
def test_antialiasing_a_width_of_one(dtype, on_fatwood):
    y = F.interpolate(ramp(1, 1, 2, 1).to(dtype), size=(4, 1), mode="bilinear", antialias=True)
    assert y.flatten().tolist() == [0, 0.25, 0.75, 1]


@halves
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_halves_are_antialiased_in_float32(dtype, mode, on_fatwood):
    def shrink(x):
        return F.interpolate(x, size=(7, 9), mode=mode, antialias=True)

    x = torch.randn(2, 3, 40, 50).to(dtype)
    assert torch.equal(shrink(x), shrink(x.float()).to(dtype))
    assert torch.equal(grad(shrink, x), grad(shrink, x.float()).to(dtype))


def test_a_small_scale(on_fatwood):
    y = F.interpolate(ramp(1, 1, 1024), scale_factor=1 / 512, mode="linear")
    assert y.flatten().tolist() == [255.5, 767.5]


@pytest.mark.parametrize(("mode", "axes"), MODES)
def test_an_axis_too_long_for_float32(mode, axes, on_fatwood):
    size = 2**22 + 16
    x = torch.tensor([0.0, 4]).repeat(size // 2).view(*[1] * (axes + 1), size)
    y = F.interpolate(x, size=(*[1] * (axes - 1), 2 * size), mode=mode).flatten()
    assert y[-12:-8].tolist() == y[4:8].tolist()
    assert mode == "bicubic" or y[-8:-4].tolist() == [1, 1, 3, 3]


@halves
@modes
@layouts
def test_resampled_gradients_of_halves_are_summed_in_float32(
    dtype, mode, axes, antialias, layout, on_fatwood
):
    size = [round(4096 ** (1 / axes))] * axes
    result = grad(
        lambda x: F.interpolate(x, size=size, mode=mode, antialias=antialias),
        torch.ones(1, 5, *[1] * axes, dtype=dtype),
        layout(torch.ones(1, 5, *size, dtype=dtype)),
    )
    assert result.flatten().tolist() == [4096] * 5


@halves
@layouts
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, (0, 63, 63, 0), mode="replicate"),
        lambda x: F.adaptive_avg_pool2d(x, 64),
        lambda x: F.adaptive_max_pool2d(x, 64),
        lambda x: F.adaptive_max_pool3d(x[:, :, None], 16),
        lambda x: F.grid_sample(x, x.new_zeros(1, 64, 64, 2), align_corners=False),
    ],
)
def test_other_gradients_of_halves_are_summed_in_float32(dtype, layout, function, on_fatwood):
    x = layout(torch.ones(1, 5, 1, 1, dtype=dtype))
    assert grad(function, x).flatten().tolist() == [4096] * 5


@halves
@layouts
def test_averages_of_halves_are_summed_in_float32(dtype, layout, on_fatwood):
    x = layout(torch.ones(1, 2, 16, 18, 18, dtype=dtype))
    for y in (F.adaptive_avg_pool3d(x, (2, 1, 1)), F.avg_pool3d(x, 15), F.avg_pool2d(x[0], 17)):
        assert (y == 1).all()


@pytest.mark.parametrize("name", INTERPOLATIONS)
@pytest.mark.parametrize("scale", [1e-310, 1e-30, 1e30])
def test_an_extreme_scale_keeps_a_constant_image_or_is_refused(name, scale, enabled):
    axes = INTERPOLATIONS[name]
    arguments = torch.full((1, 1, *[5] * axes), 7.0), [3] * axes, False, *[scale] * axes
    if name.endswith("_aa") and scale < 1:
        with pytest.raises(RuntimeError, match="too small"):
            getattr(aten, name).default(*arguments)
    else:
        assert getattr(aten, name).default(*arguments).flatten().tolist() == pytest.approx(
            [7] * 3**axes
        )


@pytest.mark.parametrize(
    "name", [*INTERPOLATIONS, "upsample_nearest1d", "_upsample_nearest_exact1d"]
)
@pytest.mark.parametrize("scale", [NAN, INF, -INF])
def test_a_scale_that_is_not_finite_is_refused(name, scale, enabled):
    axes = INTERPOLATIONS.get(name, 1)
    x, options = torch.ones(1, 1, *[3] * axes), [False] * (name in INTERPOLATIONS) + [scale] * axes
    with pytest.raises(RuntimeError, match="must be finite"):
        getattr(aten, name).default(x, [3] * axes, *options)
    with pytest.raises(RuntimeError, match="must be finite"):
        getattr(aten, f"{name}_backward").default(x, [3] * axes, x.shape, *options)


def test_an_infinity_reaches_only_the_outputs_that_read_it(on_fatwood):
    x = torch.zeros(1, 40, 9, 64)
    x[..., 4, 30] = INF
    y = F.interpolate(x, size=(13, 91), mode="bilinear")
    assert y.isinf().sum() == 40 * 3 * 3
    assert not y.isnan().any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_max_pooling_of_nans_and_infinities(dtype, on_fatwood):
    x = torch.tensor([1, NAN, -INF, -INF, NAN, NAN, INF, -INF], dtype=dtype).repeat(9)
    y, indices = F.max_pool3d(x.view(1, 1, 1, 1, -1), (1, 1, 2), return_indices=True)
    torch.testing.assert_close(y.flatten(), x.new_tensor([NAN, -INF, NAN, INF] * 9), equal_nan=True)
    assert (indices.flatten() % 8).tolist() == [1, 2, 5, 6] * 9


@layouts
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (4, 3, 2)])
def test_ties_and_nans_give_stocks_indices(layout, window):
    x = torch.randint(-2, 2, (2, 19, 21, 70)).float().log()
    compare(lambda: F.max_pool2d(layout(x), *window, return_indices=True), rtol=0, atol=0)


def test_a_window_that_is_all_padding(on_fatwood):
    x = ramp(1, 1, 1, 1)
    y, indices = F.max_pool2d(x, 2, 1, 1, 2, return_indices=True)
    assert (y.item(), indices.item()) == (-INF, -1)
    assert grad(lambda t: F.max_pool2d(t, 2, 1, 1, 2), x).item() == 0


def test_the_divisor_of_a_last_window_that_is_rounded_up(on_fatwood):
    x = torch.tensor([[[2.0, 4, 6, 8, 10]]])
    assert F.avg_pool2d(x, (1, 2), ceil_mode=True).flatten().tolist() == [3, 7, 10]


def test_the_average_of_a_constant_is_that_constant(on_fatwood):
    for kernel in range(1, 20):
        assert (F.avg_pool2d(torch.full((3, 40, 40), 3.0), kernel) == 3).all()


def test_a_gradient_with_too_few_channels_is_refused(enabled):
    with pytest.raises(RuntimeError, match=r"`grad_output` has shape \[1, 1, 2, 2\]"):
        aten._adaptive_avg_pool2d_backward(torch.ones(1, 3, 2, 2)[:, :1], torch.ones(1, 3, 4, 4))


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("index", [-2, 64, 2**40])
def test_an_index_out_of_range_is_refused(axes, adaptive, index, enabled):
    side = round(64 ** (1 / axes))
    x, y = torch.ones(2, 3, *[side] * axes), torch.ones(2, 3, *[side // 2] * axes)
    indices, out = torch.zeros_like(y, dtype=torch.int64), torch.full_like(x, 7)
    indices.view(-1)[-1] = index
    name = f"adaptive_max_pool{axes}d" if adaptive else f"max_pool{axes}d_with_indices"
    options = () if adaptive else ([2], [2], [0], [1], False)
    with pytest.raises(RuntimeError, match=f"`indices` holds {index}, which is out of range"):
        getattr(aten, f"{name}_backward").grad_input(y, x, *options, indices, grad_input=out)
    assert (out == 7).all()


def test_indices_outside_their_windows_are_followed():
    x, y = torch.ones(1, 2, 300, 400), torch.randint(0, 9, (1, 2, 150, 200)).float()
    indices = torch.randint(0, 300 * 400, y.shape)
    compare(lambda: aten.max_pool2d_with_indices_backward(y, x, [2], [2], [0], [1], False, indices))


def test_an_input_given_as_out_is_refused(enabled):
    x = ramp(1, 4, 4, 4)
    for call in (
        lambda: aten.upsample_bilinear2d.out(x, [8, 8], False, out=x),
        lambda: aten.channel_shuffle.out(x, 2, out=x),
    ):
        with pytest.raises(RuntimeError, match="`out`"):
            call()
        assert torch.equal(x, ramp(1, 4, 4, 4))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_wild_coordinates_land_on_the_border(dtype, axes, mode, on_fatwood):
    x = ramp(*[1] * (axes + 1), 4).to(dtype).requires_grad_()
    grid = torch.zeros(*[1] * axes, 5, axes, dtype=dtype)
    grid[..., 0] = torch.tensor([NAN, -INF, -6e4, INF, 6e4])
    y = F.grid_sample(x, grid.requires_grad_(), mode, "border", align_corners=False)
    assert y.flatten().tolist() == [0, 0, 0, 3, 3]
    y.sum().backward()
    assert x.grad.flatten().tolist() == [3, 0, 0, 2]
    assert not grid.grad.any()


@halves
def test_a_grid_of_halves_is_placed_in_float32(dtype, on_fatwood):
    x, grid = torch.randn(1, 2, 384, 512).to(dtype), (torch.rand(1, 30, 40, 2) * 2 - 1).to(dtype)

    def sample(t):
        return F.grid_sample(t, grid.to(t.dtype), align_corners=False)

    assert torch.equal(sample(x), sample(x.float()).to(dtype))
    assert torch.equal(grad(sample, x), grad(sample, x.float()).to(dtype))


@pytest.mark.parametrize("channels_last", [(False, True), (True, False), (True, True)])
def test_an_unbatched_volume_keeps_its_channels_last(channels_last):
    x, weights = (
        torch.randn(*sizes, 3).movedim(-1, 0) if last else torch.randn(3, *sizes)
        for sizes, last in zip([(4, 6, 8), (2, 3, 4)], channels_last, strict=True)
    )
    pool = partial(F.max_pool3d, kernel_size=2)
    compare(lambda: (pool(x), grad(pool, x, weights)), rtol=0, atol=0)
    assert_fatwood_ran()


def test_a_grid_alone_can_have_a_gradient():
    x, grid = torch.randn(2, 3, 5, 6), torch.rand(2, 4, 4, 2)
    arguments = torch.ones(2, 3, 4, 4), x, grid, 0, 0, False, [False, True]
    assert compare(lambda: aten.grid_sampler_2d_backward(*arguments)).value[0] is None


@pytest.mark.parametrize("options", [(3, 0), (0, 3), (-1, 0)])
def test_an_unknown_grid_mode_is_refused(options, enabled):
    with pytest.raises(RuntimeError, match="_mode` is"):
        torch.grid_sampler_2d(torch.ones(1, 1, 2, 2), torch.zeros(1, 2, 2, 2), *options, False)


def test_interpolating_more_than_2_to_the_31_elements(on_fatwood):
    x = (torch.arange(33 * 1024) % 251).to(torch.uint8).view(33, 1024, 1, 1)
    y = F.interpolate(x.expand(33, 1024, 2, 2), size=(256, 256), mode="bilinear")
    assert y.numel() > 2**31
    for at in (0, 131, 255):
        assert torch.equal(y[:, :, at, at], x[:, :, 0, 0])


def test_a_backward_does_not_need_the_data_of_self(on_fatwood):
    x = torch.ones(1, 2, 4, 4)
    x.untyped_storage().resize_(0)
    result = aten.reflection_pad2d_backward(torch.ones(1, 2, 4, 5), x, [1, 0, 0, 0])
    assert result[0, 0, 0].tolist() == [1, 2, 1, 1]
