"""What must hold for every resampling and window operator, over random sizes and options."""

import fatwood
import pytest
import torch
from fatwood._samples import accuracy, tensors_in
from fatwood._samples.accuracy import assert_within, bounds, is_inexact
from helpers import FLOATS, SPATIAL, assert_fatwood_ran, aten, attempt, views
from hypothesis import assume, given
from hypothesis import strategies as st
from spatial import as_list, calls, interpolations

UNDER_TEST = SPATIAL


def dot(a, b):
    return (a * b).sum().item()


@given(calls)
def test_the_backward_is_the_forwards_transpose(call):
    """<forward(x), g> == <x, backward(g)>"""
    with fatwood.enable():
        x = torch.randn(call.shape, dtype=torch.float64)
        y, *indices = as_list(call.forward(x))
        gradient = torch.randn_like(y)
        back = as_list(call.backward(gradient, x, indices))[0]
    assert dot(y, gradient) == pytest.approx(dot(x, back), abs=1e-13 * (y.numel() + x.numel()))
    assert_fatwood_ran()


@given(calls, st.data())
def test_layout_and_threads_change_no_bit(call, data):
    dtype = data.draw(st.sampled_from(FLOATS))
    x = data.draw(views(dtype, call.shape)).make()
    x.untyped_storage().copy_(
        torch.randn(x.untyped_storage().nbytes() // dtype.itemsize).to(dtype).untyped_storage()
    )
    usual = torch.get_num_threads()
    with fatwood.enable():
        y, *indices = results = as_list(call.forward(x))
        gradient = data.draw(views(dtype, y.shape)).make()
        results += as_list(call.backward(gradient, x, indices))
        torch.set_num_threads(data.draw(st.sampled_from([1, 3, 8])))
        try:
            again = as_list(call.forward(x.contiguous()))
            again += as_list(call.backward(gradient.contiguous(), x.contiguous(), again[1:]))
        finally:
            torch.set_num_threads(usual)
    assert all(map(torch.equal, results, again))
    assert_fatwood_ran()


def widen(x):
    """With the usual strides on axes of size 1 too, since others can make stock raise."""
    wide = accuracy.widen(x) if is_inexact(x) else x.long()
    return wide.clone(memory_format=torch.contiguous_format)


def assert_agrees(name, arguments):
    """Values are stock's in float64, and strides are stock's in the dtype, if it has that."""
    operator = getattr(aten, name).default
    wide = [widen(a) if torch.is_tensor(a) else a for a in arguments]
    exact = as_list(operator(*wide))
    # In halves, stock's grid sampling can run out of bounds.
    unsafe = "grid" in name and arguments[0].element_size() == 2
    stock = None if unsafe else attempt(lambda: as_list(operator(*arguments))).value
    with fatwood.enable():
        ours = as_list(operator(*arguments))
    for i, (got, wanted) in enumerate(zip(ours, exact, strict=True)):
        assert not stock or (got.dtype, got.stride()) == (stock[i].dtype, stock[i].stride())
        assert got.shape == wanted.shape
        if not is_inexact(got):
            assert torch.equal(got.long(), wanted)
            continue
        assert_within(got, wanted, bounds([name], tensors_in(arguments), wanted, got.dtype))
    return ours


def stock_errs(call):
    """Whether the call meets one of the faults that test_spatial_faults.py has."""
    if "upsample" not in call.name:
        return False
    size, _, *scales = call.options
    same = any(s and n == m for n, m, s in zip(call.shape[2:], size, scales, strict=True))
    return same or ("_aa" in call.name and size[-1] == 1)


@given(calls, st.data())
def test_values_and_strides_are_stocks(call, data):
    assume(not stock_errs(call))
    dtype = data.draw(st.sampled_from(call.dtypes))
    x = data.draw(views(dtype, call.shape)).make()
    y, *indices = assert_agrees(call.name, call.arguments(x))
    if dtype.is_floating_point or dtype.is_complex or "avg" in call.name:
        gradient = data.draw(views(dtype, y.shape)).make()
        assert_agrees(*call.backward_call(gradient, x, indices))
    assert_fatwood_ran()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_shuffles_move_every_tail(dtype, factor, on_fatwood):
    """Each element size and factor has a loop of its own."""
    for width in range(1, 71):
        x = torch.randint(1, 256, (1, factor, factor, 2, width), dtype=dtype)
        planes, image = x.flatten(1, 2), x.permute(0, 3, 1, 4, 2).reshape(1, 1, 2 * factor, -1)
        assert torch.equal(torch.pixel_shuffle(planes, factor), image)
        assert torch.equal(torch.pixel_unshuffle(image, factor), planes)


PLANE_MODES = [
    f"{u}upsample_bi{m}2d{aa}" for m in ("linear", "cubic") for u, aa in (("", ""), ("_", "_aa"))
]


@given(interpolations(PLANE_MODES), st.booleans())
def test_resized_bytes_are_stocks(call, from_hwc):
    x = torch.randint(0, 256, call.shape, dtype=torch.uint8)
    if from_hwc:
        x = x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)[None]
        x = x.as_strided(x.shape, (x.shape[1], *x.stride()[1:]))
    assume(call.options[0][-1] > 1)
    stock = call.forward(x)
    with fatwood.enable():
        torch.testing.assert_close(call.forward(x), stock, check_stride=True)
    assert_fatwood_ran()


def out_form(name):
    packet = getattr(aten, name)
    overload = getattr(packet, "out" if "out" in packet.overloads() else "grad_input")
    return overload, [argument.name for argument in overload._schema.arguments if argument.is_out]


@given(calls, st.booleans(), st.data())
def test_out_forms_honour_strides_and_resize_as_stock_does(call, backward, data):
    x = data.draw(views(torch.float32, call.shape)).make()
    with fatwood.enable():
        y, *indices = as_list(call.forward(x))
        name, arguments = (
            call.backward_call(y, x, indices) if backward else (call.name, call.arguments(x))
        )
        wanted = as_list(getattr(aten, name).default(*arguments))
    overload, names = out_form(name)

    def run(outs):
        return attempt(lambda: as_list(overload(*arguments, **dict(zip(names, outs, strict=True)))))

    strided = [data.draw(views(w.dtype, w.shape, writable=True)).make() for w in wanted]
    strides = [out.stride() for out in strided]
    stock = run([w.new_empty(3) for w in wanted])
    with fatwood.enable():
        assert all(map(torch.equal, run(strided).value, wanted))
        resized = run([w.new_empty(3) for w in wanted])
    assert [out.stride() for out in strided] == strides
    assert all(map(torch.equal, resized.value, wanted))
    if not stock.error:
        assert [out.stride() for out in resized.value] == [out.stride() for out in stock.value]
        assert resized.warnings == stock.warnings
    assert_fatwood_ran()


@given(calls, st.data())
def test_an_output_that_overlaps_its_input_is_refused(call, data):
    with fatwood.enable():
        wanted = as_list(call.forward(torch.zeros(call.shape)))
        count = torch.Size(call.shape).numel()
        memory = torch.randn(2 * (count + wanted[0].numel()))
        before, step = memory.clone(), data.draw(st.integers(1, 2))
        x = memory[::step][:count].view(call.shape)
        out = memory[step * data.draw(st.integers(0, count - 1)) :][: wanted[0].numel()]
        overload, names = out_form(call.name)
        outs = [out.view(wanted[0].shape), *wanted[1:]]
        with pytest.raises(RuntimeError, match="would overwrite"):
            overload(*call.arguments(x), **dict(zip(names, outs, strict=True)))
    assert torch.equal(memory, before)


@given(calls, st.data())
def test_a_gradient_of_the_wrong_shape_is_refused(call, data):
    assume("shuffle" not in call.name and call.name != "im2col")
    x = torch.randn(call.shape)
    with fatwood.enable():
        y, *indices = as_list(call.forward(x))
        # Any size suits an adaptive average.
        axes = y.dim() - int(call.name[-2]) if "adaptive_avg" in call.name else y.dim()
        shape = list(y.shape)
        shape[data.draw(st.integers(0, axes - 1))] += data.draw(st.sampled_from([-1, 1]))
        name, arguments = call.backward_call(torch.ones(shape), x, indices)
        overload, names = out_form(name)
        outs = [torch.full_like(w, 7) for w in as_list(call.backward(y, x, indices))]
        with pytest.raises((RuntimeError, ValueError), match=r"grad|indices|tensor.size"):
            overload(*arguments, **dict(zip(names, outs, strict=True)))
    assert all((out == 7).all() for out in outs)
