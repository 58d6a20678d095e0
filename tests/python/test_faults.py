"""Small inputs on which other back ends, and sometimes stock, have gone wrong."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import FIRST, SPATIAL, aten, grad, ramp

UNDER_TEST = FIRST | SPATIAL

pytestmark = pytest.mark.usefixtures("on_fatwood")


@pytest.mark.parametrize(("method", "change"), [("addcdiv_", 1.5), ("addcmul_", 24)])
def test_in_place_on_a_strided_view(method, change):
    base, wanted = ramp(3, 8), ramp(3, 8)
    view = base[:, ::2].t()
    getattr(view, method)(torch.full_like(view, 12), torch.full_like(view, 4), value=0.5)
    wanted[:, ::2] += change
    assert torch.equal(base, wanted)


def test_lerp_into_a_transposed_out():
    base, a = torch.zeros(4, 3), ramp(3, 4)
    torch.lerp(a, a + 8, torch.full_like(a, 0.25), out=base.t())
    assert torch.equal(base, a.t() + 2)


def test_overlapping_outputs_are_refused_and_untouched():
    x, ones = ramp(8), torch.ones(7)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.addcmul(x[:7], ones, ones, out=x[1:])
    with pytest.raises(RuntimeError, match="single memory location"):
        aten.upsample_nearest1d.out(x[:4].view(1, 1, 4), [8], out=x.view(1, 1, 8))
    assert torch.equal(x.lerp(x, 0), ramp(8))


def test_lerp_from_infinity():
    assert torch.lerp(torch.tensor([math.inf]), torch.tensor([2.0]), 0.75).item() == math.inf


def test_addcmul_by_zero_keeps_nan():
    result = torch.addcmul(
        torch.ones(3), torch.tensor([math.nan, math.inf, 5]), torch.full((3,), 2.0), value=0
    )
    assert result.nan_to_num(-1).tolist() == [-1, -1, 1]


def test_out_is_resized_to_the_broadcast_shape():
    out = torch.empty(0)
    torch.addcmul(torch.ones(1), ramp(2, 1) + 1, ramp(3) + 3, out=out)
    assert out.tolist() == [[4, 5, 6], [7, 9, 11]]


def test_sigmoid_backward_on_permuted_and_expanded_tensors():
    x = (ramp(2, 3, 5) / 8 - 2).permute(2, 0, 1)
    y = 1 / (1 + torch.exp(-x.double()))
    for weights in (ramp(5, 2, 3), torch.tensor(2.0).expand(5, 2, 3)):
        torch.testing.assert_close(grad(torch.sigmoid, x, weights), (y * (1 - y) * weights).float())


def test_nearest_exact_takes_half_pixels():
    def resample(x):
        return F.interpolate(x, size=5, mode="nearest-exact")

    assert resample(ramp(1, 1, 3)).flatten().tolist() == [0, 0, 1, 2, 2]
    assert grad(resample, ramp(1, 1, 3)).flatten().tolist() == [2, 1, 2]


def test_the_gradient_of_downsampling_is_zero_between_picks():
    result = grad(lambda x: F.interpolate(x, size=(1, 2)), ramp(1, 1, 3, 6))
    assert result.flatten().tolist() == [1, 0, 0, 1] + [0] * 14


@pytest.mark.parametrize("options", [{"scale_factor": 1.25}, {"size": 41, "mode": "nearest-exact"}])
def test_the_backward_counts_the_forwards_picks(options):
    x = ramp(1, 1, 2)
    picks = F.interpolate(x, **options).flatten().long().bincount(minlength=2)
    assert grad(lambda t: F.interpolate(t, **options), x).flatten().tolist() == picks.tolist()


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_rank_does_not_change_the_pick(axes):
    result = F.interpolate(ramp(*[1] * (axes + 1), 2), scale_factor=(1,) * (axes - 1) + (1.25,))
    assert result.flatten().tolist() == [0, 0]


def test_the_size_from_a_scale_is_floored_in_double():
    assert F.interpolate(ramp(1, 1, 49), scale_factor=2 / 49).shape[-1] == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_gradients_of_halves_are_summed_in_float32(dtype, mode, layout):
    x = torch.ones(1, 5, 1, 1, dtype=dtype)
    weights = torch.ones(1, 5, 64, 64, dtype=dtype).contiguous(memory_format=layout)
    assert (
        grad(lambda t: F.interpolate(t, size=(64, 64), mode=mode), x, weights).flatten().tolist()
        == [4096] * 5
    )


def test_a_scale_whose_inverse_overflows():
    assert aten.upsample_nearest1d(ramp(1, 1, 3).byte(), [4], 1e-310).flatten().tolist() == [
        0,
        2,
        2,
        2,
    ]


def test_resampling_more_than_2_to_the_31_elements():
    x = (torch.arange(33 * 1024) % 251 + 1).to(torch.uint8).view(33, 1024, 1, 1)
    y = F.interpolate(
        x.expand(33, 1024, 2, 2).contiguous(memory_format=torch.channels_last), size=(256, 256)
    )
    assert y.numel() > 2**31
    for at in (0, 131, 255):
        assert torch.equal(y[:, :, at, at], x[:, :, 0, 0])


def test_pointwise_on_more_than_2_to_the_31_elements():
    rows, columns = (torch.arange(size).to(torch.uint8) for size in (2**15 + 1, 2**16 + 3))
    y = torch.addcmul(torch.tensor(7, dtype=torch.uint8), rows[:, None], columns)
    y.addcmul_(y, y, value=2)
    assert y.numel() > 2**31
    for row in (0, 2**14 + 5, 2**15 - 1, 2**15):
        once = 7 + rows[row] * columns
        assert torch.equal(y[row], once + 2 * once * once)
