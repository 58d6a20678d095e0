"""The binding's short cuts for small calls, and its lists of any length."""

import math

import fatwood
import pytest
import torch
from helpers import compare

DTYPES = [torch.bool, torch.uint8, torch.bfloat16, torch.float32, torch.complex128]
LAYOUTS = {
    "dense": lambda x: x[:24].view(4, 6),
    "offset": lambda x: x[5:29].view(4, 6),
    "transposed": lambda x: x[:24].view(6, 4).t(),
    "gaps": lambda x: x.view(4, 12)[:, ::2],
    "row": lambda x: x[:6],
    "column": lambda x: x[:4].view(4, 1),
}
WRITABLE = ["dense", "offset", "transposed", "gaps"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", WRITABLE)
def test_copies_and_zeros_write_their_view_alone(dtype, target):
    def writes():
        results = [torch.ones(48, dtype=dtype) for _ in range(len(LAYOUTS) + 1)]
        for result, source in zip(results, LAYOUTS.values(), strict=False):
            LAYOUTS[target](result).copy_(source((torch.arange(48) % 7).to(dtype)))
        LAYOUTS[target](results[-1]).zero_()
        return results, [result._version for result in results]

    compare(writes, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int16, torch.int64, torch.float16])
@pytest.mark.parametrize("value", [True, -3, 0.1, 2**40 + 1, 1e5, 1e300, -math.inf, math.nan, 2j])
def test_a_small_fill_is_stock_s(dtype, value):
    for length in (2, 19, 64):
        x = torch.zeros(length + 2, dtype=dtype)
        compare(lambda x=x: (y := x.clone(), y[1:-1].fill_(value)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[:8].copy_(x[4:12]),
        lambda x: x[4:12].copy_(x[:8]),
        lambda x: x[:8].copy_(x[8:]),
        lambda x: x[:8].copy_(x[:8]),
        lambda x: x.view(2, 8).copy_(x.clone().view(8, 2)),
        lambda x: x.copy_(x.clone().view(torch.int32)),
        lambda x: x.copy_(torch._neg_view(x.clone())),
        lambda x: (x._lazy_clone().zero_(), x),
        lambda x: (x._lazy_clone().copy_(x + 1), x),
        lambda x: x.byte().view(torch.bool).clone().view(torch.uint8),
    ],
)
def test_a_copy_that_is_more_than_its_bytes(call):
    compare(lambda: call(torch.arange(16.0)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        torch.zero_,
        lambda x: x.fill_(2),
        lambda x: x.copy_(torch.ones(8)),
        torch.clone,
        lambda x: torch.cat([x, x]),
    ],
)
def test_a_shrunken_storage_raises(enabled, call):
    x = torch.ones(16)[8:]
    x.untyped_storage().resize_(48)
    with pytest.raises(RuntimeError, match=r"too short|out of bounds"):
        call(x)


def test_short_cuts_are_counted(on_fatwood):
    x, y = torch.ones(8), torch.ones(8)
    fatwood.reset_stats()
    x.zero_()
    y.copy_(x)
    x.fill_(2)
    torch.cat([x, y])
    counts = {name: sum(tiers.values()) for name, tiers in fatwood.stats().items()}
    assert sorted(counts.values()) == [1] * 4


@pytest.mark.parametrize("count", [1, 5, 6, 7, 3000])
def test_cat_takes_any_number_of_pieces(on_fatwood, count):
    whole = torch.rand(count, 3)
    pieces, out = whole.unbind(), torch.empty(0)
    assert torch.cat(pieces).tolist() == whole.flatten().tolist()
    assert torch.cat(pieces, out=out) is out
    assert out.tolist() == whole.flatten().tolist()


@pytest.mark.parametrize("axis", range(-5, 5))
@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (5,)],
        [(), ()],
        [(2, 3), (4, 3), (1, 3)],
        [(2, 3), (2, 1)],
        [(2, 3), (0,), (2, 3)],
        [(2, 3), (2, 3, 1)],
        [(2, 4, 3), (2, 4, 3)],
        [(2, 3, 1, 1), (2, 3, 1, 1)],
    ],
)
def test_a_small_cat_is_stock_s(shapes, axis):
    pieces = [torch.rand(shape) for shape in shapes]
    variants = [pieces, [pieces[0].double(), *pieces[1:]], [x.bfloat16() for x in pieces]]
    if pieces[0].dim() == 4:
        variants.append([x.to(memory_format=torch.channels_last) for x in pieces])
    for each in variants:
        compare(lambda each=each: torch.cat(each, axis), rtol=0, atol=0)


def test_a_list_of_ints_may_be_long(on_fatwood):
    assert torch.arange(7.0).roll([1] * 40, [0] * 40).tolist() == [2, 3, 4, 5, 6, 0, 1]


def test_a_long_list_s_kept_plan_serves_only_the_same_call(on_fatwood):
    """A large plan is kept at its second call, and used at its third."""
    items = [torch.zeros(4) for _ in range(400)]
    for last, step in [(4, 1.0), (4, 2.0), (7, 2.0), (4, 1.0)]:
        items[-1] = torch.zeros(last)
        torch._foreach_zero_(items)
        for _ in range(3):
            torch._foreach_add_(items, step)
        assert torch.cat(items).tolist() == [3 * step] * (399 * 4 + last)
    items[1] = items[0]
    torch._foreach_add_(items, 1.0)
    assert items[0].tolist() == [5] * 4


SCALED = {
    "add": lambda x, y, scale: torch.add(x[0], y[0], alpha=scale),
    "add out": lambda x, y, scale: torch.add(
        x[0], y[0], alpha=scale, out=torch.empty(40).cdouble()
    ),
    "lerp": lambda x, y, scale: x[0].clone().lerp_(y[0], scale),
    "addcdiv": lambda x, y, scale: torch.addcdiv(x[0], y[0], y[0], value=scale),
    "empty": lambda x, y, scale: torch.addcmul(x[1], y[1], y[1], value=scale),
    "list": lambda x, y, scale: torch._foreach_add(x, y, alpha=scale),
    "scalars": lambda x, y, scale: torch._foreach_addcmul(x, y, y, [scale, scale, 2, -scale]),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("call", SCALED)
def test_a_kept_plan_takes_each_calls_scale(call, dtype):
    x = [(torch.arange(size) % 5).to(dtype) for size in (40, 0, 3, 7)]
    y = [(1 + torch.arange(len(each)) % 2).to(dtype) for each in x]
    for scale in (0.5, -0.25, 2, 0.75, 1e300, 0.75, 0.0, 4.0):
        compare(lambda scale=scale: SCALED[call](x, y, scale))
