"""Nearest resampling: the index rule, the transposed backward, and stock's strides and errors."""

import fatwood
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, SPATIAL, assert_fatwood_ran, aten, compare, views
from hypothesis import given
from hypothesis import strategies as st

UNDER_TEST = SPATIAL


def operator(axes, exact, suffix=""):
    return getattr(
        aten, f"{'_upsample_nearest_exact' if exact else 'upsample_nearest'}{axes}d{suffix}"
    )


def sources(size, out, scale, exact):
    step = np.float32(1 / scale) if scale else np.float32(size) / np.float32(out)
    positions = (np.arange(out, dtype=np.float32) + np.float32(exact / 2)) * step
    return torch.from_numpy(np.minimum(np.floor(positions).astype(np.int64), size - 1))


@st.composite
def problems(draw):
    axes = draw(st.integers(1, 3))
    sizes = st.lists(st.integers(1, (60, 20, 7)[axes - 1]), min_size=axes, max_size=axes)
    shape = [draw(st.integers(0, 2)), draw(st.sampled_from([1, 2, 3, 9, 33])), *draw(sizes)]
    return shape, draw(sizes), draw(st.booleans())


@given(problems(), st.sampled_from(FLOATS), st.data())
def test_index_rule_and_its_transpose(problem, dtype, data):
    shape, out, exact = problem
    scales = [data.draw(st.none() | st.floats(0.1, 8)) for _ in out]
    x = data.draw(views(dtype, shape)).make()
    grad = data.draw(views(dtype, shape[:2] + out)).make()
    picked, summed = x, grad.double()
    for axis, (length, scale) in enumerate(zip(out, scales, strict=True), start=2):
        index = sources(shape[axis], length, scale, exact)
        picked = picked.index_select(axis, index)
        summed = summed.new_zeros(*shape[: axis + 1], *out[axis - 1 :]).index_add_(
            axis, index, summed
        )
    fatwood.reset_stats()
    with fatwood.enable():
        assert torch.equal(operator(len(out), exact).default(x, out, *scales), picked)
        backward = operator(len(out), exact, "_backward").default
        assert torch.equal(backward(grad, out, shape, *scales), summed.to(dtype))
    assert_fatwood_ran()


@given(problems(), st.sampled_from([*FLOATS, torch.uint8, torch.int32]), st.booleans(), st.data())
def test_strides_warnings_and_errors_are_stocks(problem, dtype, backward, data):
    shape, out, exact = problem
    packet = operator(len(out), exact, "_backward" * backward)
    read, written = (shape[:2] + out, shape) if backward else (shape, shape[:2] + out)
    x = data.draw(views(dtype, read))
    target = data.draw(
        st.none()
        | st.sampled_from([written, [0], [3]]).flatmap(lambda s: views(dtype, s, writable=True))
    )

    def call():
        source = x.make()
        source.untyped_storage().fill_(0)  # The values are the other test's business.
        arguments = (source, out, *[shape] * backward)
        if target is None:
            return packet.default(*arguments)
        return (
            packet.grad_input(*arguments, grad_input=target.make())
            if backward
            else packet.out(*arguments, out=target.make())
        )

    if not compare(call).error:
        assert_fatwood_ran()


def test_every_pair_of_sizes_picks_as_stocks_channels_last_kernel():
    for mode in ("nearest", "nearest-exact"):
        for size in range(1, 61):
            x = torch.arange(size * 4.0).view(1, 1, size, 4).permute(0, 3, 1, 2)
            compare(
                lambda x=x, mode=mode: [
                    F.interpolate(x, (1, out), mode=mode) for out in range(1, 61)
                ],
                rtol=0,
                atol=0,
            )
            assert_fatwood_ran()


@pytest.mark.parametrize(
    "call",
    [
        lambda: aten.upsample_nearest2d.default(torch.ones(1, 2, 3), [4, 4]),
        lambda: aten.upsample_nearest2d.default(torch.ones(1, 2, 3, 3), [4, 4, 4]),
        lambda: aten.upsample_nearest1d.default(torch.ones(1, 2, 3), [0]),
        lambda: aten.upsample_nearest1d.default(torch.ones(1, 0, 3), [4]),
        lambda: aten.upsample_nearest1d.default(torch.ones(1, 2, 3), [2**62]),
        lambda: aten.upsample_nearest1d.out(
            torch.ones(1, 2, 3), [4], out=torch.ones(1, 2, 4).double()
        ),
        lambda: aten.upsample_nearest1d.out(
            torch.ones(1, 2, 3), [4], out=torch.ones(1).expand(1, 2, 4)
        ),
        lambda: aten.upsample_nearest1d_backward.default(torch.ones(1, 2, 4), [4], [1, 3, 3]),
        lambda: aten.upsample_nearest1d_backward.default(torch.ones(1, 2, 4), [5], [1, 2, 3]),
        lambda: aten.upsample_nearest1d_backward.default(torch.ones(1, 2, 4), [4], [2, 3]),
    ],
)
def test_invalid_calls_raise_stocks_error(call):
    assert isinstance(compare(call).error, RuntimeError)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_an_axis_too_long_for_float32(mode, on_fatwood):
    size = 2**24 + 7
    x = torch.arange(size).remainder(251).to(torch.uint8).view(1, 1, size)
    assert torch.equal(
        F.interpolate(x, size=3 * size, mode=mode)[0, 0, -3000:],
        x[0, 0, -1000:].repeat_interleave(3),
    )
