"""What only C programs call, against stock: composites, bare names and views."""

import json
import math
from ctypes import byref, c_int64, c_size_t

import pytest
import torch
from c_api import RefusalError, Tensor, call, check, ints, library
from helpers import FLOATS, aten, attempt, python, ramp, views
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
examples = settings(max_examples=150)
sizes = st.sampled_from([2, 3, 1, 5, 2, 3, 1, 0])
rarely = st.sampled_from([False] * 11 + [True])


def tensor(data, dtype, shape):
    """In any layout, and now and then with a wrong size."""
    if shape and data.draw(rarely):
        shape = list(shape)
        shape[data.draw(st.integers(0, len(shape) - 1))] += 1
    return data.draw(views(dtype, shape)).make()


def long_strides(shape, strides):
    """Those that mean something."""
    return [step for size, step in zip(shape, strides, strict=True) if size > 1 and all(shape)]


def assert_as_stock(name, *arguments):
    """Return the result, or None if both refuse."""
    stock = attempt(lambda: getattr(aten, name)(*arguments))
    if stock.error:
        with pytest.raises(RefusalError, match=f"^{name}"):
            call(name, *arguments)
        return None
    ours, wanted = call(name, *arguments), stock.value
    # Stock rounds halves between the parts of a composite.
    tolerance = {"rtol": 0.02, "atol": 0.02} if wanted.element_size() == 2 else {}
    torch.testing.assert_close(ours, wanted, **tolerance)
    assert long_strides(ours.shape, ours.stride()) == long_strides(ours.shape, wanted.stride())
    return ours


def assert_fills_any_layout(data, name, arguments, wanted):
    if wanted is not None:
        out = data.draw(views(wanted.dtype, wanted.shape, writable=True)).make()
        call(name, *arguments, out)
        torch.testing.assert_close(out, wanted)


@examples
@given(st.data(), st.sampled_from(FLOATS), st.lists(sizes, min_size=6, max_size=6))
def test_matmul(data, dtype, lengths):
    *batch, rows, depth, columns = lengths

    def factor(matrix):
        rank = data.draw(st.integers(1, 5))
        leading = [data.draw(st.sampled_from([size, size, 1])) for size in batch]
        return tensor(data, dtype, [depth] if rank == 1 else [*leading, *matrix][-rank:])

    factors = factor([rows, depth]), factor([depth, columns])
    assert_fills_any_layout(data, "matmul.out", factors, assert_as_stock("matmul", *factors))


@examples
@given(st.data(), st.sampled_from(FLOATS), st.lists(sizes, max_size=3), sizes, sizes)
def test_linear(data, dtype, batch, depth, columns):
    arguments = [tensor(data, dtype, [*batch, depth]), tensor(data, dtype, [columns, depth])]
    if data.draw(st.booleans()):
        arguments.append(data.draw(views(dtype, [columns])).make())
    result = assert_as_stock("linear", *arguments)
    assert_fills_any_layout(data, "linear.out", arguments, result)


def test_linear_takes_a_vector_of_weights_and_a_bias_that_broadcasts():
    x = ramp(2, 3, 4).transpose(0, 1)
    assert assert_as_stock("linear", x, ramp(4), torch.tensor(1.0)).shape == (3, 2)
    assert assert_as_stock("linear", x, ramp(5, 4), ramp(3, 1, 5)).shape == (3, 2, 5)
    assert assert_as_stock("linear", x, ramp(5, 4), ramp(4)) is None
    assert assert_as_stock("linear", x, ramp(1, 5, 4)) is None
    assert assert_as_stock("linear", x, ramp(5, 4).double()) is None


@examples
@given(st.data(), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_convolutions(data, axes, groups, transposed):
    def per_axis(least, most, counts=(1, axes)):
        count = data.draw(st.sampled_from(counts))
        return [data.draw(st.integers(least, most)) for _ in range(count)]

    batch = data.draw(st.sampled_from([[], [1], [2]]))
    x = tensor(data, torch.float64, [*batch, 2 * groups, *per_axis(5, 7, [axes])])
    channels = [2 * groups, 3] if transposed else [3 * groups, 2]
    weight = tensor(data, x.dtype, [*channels, *per_axis(1, 4, [axes])])
    bias = tensor(data, x.dtype, [3 * groups]) if data.draw(st.booleans()) else None
    stride, padding, dilation = per_axis(1, 2), per_axis(0, 1), per_axis(1, 2)
    if transposed:
        rest = [stride, padding, [step - 1 for step in stride], groups, dilation]
    else:
        named = [([1], "same"), ([1], "same"), (stride, "same"), (stride, "valid")]
        rest = [*data.draw(st.just((stride, padding)) | st.sampled_from(named)), dilation, groups]
    arguments = [x, weight, bias, *rest][: data.draw(st.integers(2, 14))]
    assert_as_stock(f"conv{'_transpose' * transposed}{axes}d", *arguments)


@examples
@given(
    st.data(),
    st.sampled_from(["softmax", "log_softmax"]),
    st.sampled_from([*FLOATS, torch.int32]),
    st.lists(sizes, min_size=1, max_size=3),
    st.sampled_from([[], [None], *([dtype] for dtype in FLOATS)]),
)
def test_softmaxes(data, name, dtype, shape, cast):
    # Stock takes empty integers.
    shape = [max(size, int(not dtype.is_floating_point)) for size in shape]
    dim = data.draw(st.integers(-len(shape), len(shape)))
    arguments = [tensor(data, dtype, shape), dim, *cast]
    assert_fills_any_layout(data, f"{name}.int_out", arguments, assert_as_stock(name, *arguments))


@examples
@given(st.data(), st.lists(sizes, max_size=2), st.lists(st.integers(1, 5), min_size=1, max_size=2))
def test_layer_norm(data, batch, shape):
    x, weight, bias = (tensor(data, torch.float64, each) for each in (batch + shape, shape, shape))
    arguments = [x, shape, data.draw(st.sampled_from([weight, None])), bias, 0.5, False]
    assert_as_stock("layer_norm", *arguments[: data.draw(st.integers(2, 6))])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_and_its_running_statistics(training):
    x = ramp(2, 3, 4, 5).sin().contiguous(memory_format=torch.channels_last)
    ours, theirs = ([x, ramp(3), None, ramp(3), ramp(3) + 1] for _ in range(2))
    rest = (training, 0.1, 1e-5, False)
    results = call("batch_norm", *ours, *rest), aten.batch_norm(*theirs, *rest)
    torch.testing.assert_close(*results, check_stride=True)
    torch.testing.assert_close(ours[3:], theirs[3:])


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("max_pool2d", [[2]]),
        ("max_pool2d", [[3, 2], [1], [1], [1], True]),
        ("max_pool3d", [[2]]),
        ("adaptive_avg_pool2d", [[1, 1]]),
        ("adaptive_avg_pool2d", [[3, 2]]),
        ("adaptive_avg_pool3d", [[1, 2, 2]]),
        ("contiguous", []),
        ("add", [ramp(4)]),
        ("add", [2.5]),
        ("mul", [3]),
        ("pow", [2]),
        ("sum", []),
        ("sum", [[1, -1]]),
        ("sum", [[0], True]),
        ("mean", [[1]]),
        ("prod", [0]),
        ("var", [[1]]),
        ("clamp", [None, 0.5]),
        ("clamp", [None, ramp(4)]),
        ("any", [1]),
        ("any", [[0, 1]]),
    ],
)
def test_a_call_by_a_bare_name(name, rest):
    assert assert_as_stock(name, ramp(2, 3, 4, 5).sin().mT, *rest) is not None


def test_contiguous_takes_a_memory_format():
    for x, number, order in (
        (ramp(2, 3, 4, 5), 2, torch.channels_last),
        (ramp(2, 3, 4, 5, 6), 3, torch.channels_last_3d),
    ):
        wanted = x.contiguous(memory_format=order)
        torch.testing.assert_close(call("contiguous", x, number), wanted, check_stride=True)
        with pytest.raises(RefusalError, match="has rank"):
            call("contiguous", x[0], number)


def assert_same_view(helper, x, arguments, stock):
    view, wanted = Tensor.of(x), attempt(stock)
    status = getattr(library, f"fw_tensor_{helper}")(byref(view), byref(view), *arguments)
    if wanted.error:
        assert status
        assert bytes(view) == bytes(Tensor.of(x))
        return
    check(status)
    shape = list(wanted.value.shape)
    assert view.layout[0] == shape
    assert long_strides(*view.layout) == long_strides(shape, wanted.value.stride())
    assert not all(shape) or view.data == wanted.value.data_ptr()


@given(st.data(), st.lists(st.sampled_from([2, 1, 3, 4, 6, 2, 1, 0]), max_size=4))
def test_views(data, shape):
    x = data.draw(views(torch.int16, shape)).make()
    axis, place = st.integers(-len(shape) - 1, len(shape)), st.integers(-7, 7)
    bound = place | st.sampled_from([-(2**63), 2**63 - 1])
    for helper, parts in {
        "transpose": (axis, axis),
        "select": (axis, place),
        "slice": (axis, bound, bound, st.integers(0, 3)),
    }.items():
        numbers = data.draw(st.tuples(*parts))
        stock = getattr(aten, helper)
        assert_same_view(helper, x, map(c_int64, numbers), lambda f=stock, n=numbers: f(x, *n))

    dims = data.draw(st.permutations(range(-len(shape), 0)) | st.lists(axis, max_size=4))
    assert_same_view("permute", x, (ints(dims), c_size_t(len(dims))), lambda: x.permute(dims))

    new, left = [], x.numel()
    for size in data.draw(st.lists(st.integers(1, 6), max_size=3)):
        new.append(math.gcd(size, left))
        left //= new[-1]
    new.insert(data.draw(st.integers(0, len(new))), data.draw(st.sampled_from([left, -1, -1, 2])))
    assert_same_view("reshape", x, (len(new), ints(new)), lambda: x.view(new))


def test_a_message_has_room_for_every_signature_of_a_name():
    listed = json.loads(python("-m", "fatwood", "ops", "--json").stdout)
    assert {"conv2d", "softmax"} <= {row["operator"] for row in listed["composites"]}
    for row in (row for rows in listed.values() for row in rows):
        for overload, signature in zip(row["overloads"], row["signatures"], strict=True):
            assert signature.startswith(overload.removeprefix("aten::") + "(")
            # An out form has no results, and no bare name stands for it.
            for name in {overload, overload.partition(".")[0] if " -> " in signature else overload}:
                with pytest.raises(RefusalError) as refusal:
                    call(name)
                assert f"  {signature}" in str(refusal.value).splitlines()


def test_ops_prints_signatures():
    text = python("-m", "fatwood", "ops", "linear").stdout
    assert "\n  linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor\n" in text
