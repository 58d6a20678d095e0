"""ATen's operators that have no kernel of their own name, as calls of those that have."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fatwood._compiler.builder import GENERATOR, MAX_RANK, Size, View

aten = torch.ops.aten


class Kernel(NamedTuple):
    overload: str
    args: Sequence[Any]
    results: Sequence[View | None]


class Site(NamedTuple):
    """What a rule is told of a call, besides its arguments."""

    results: Sequence[Any]
    # Applies a view operator to the result.
    part: Callable[..., View]
    new_buffer: Callable[[], int]

    @property
    def result(self) -> View:
        result: View = self.results[0]
        return result


# A rule takes the site and the overload's arguments. If it gives one kernel, PyTorch can stand in.
Rule = Callable[..., Sequence[Kernel]]
RULES: dict[Any, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update((name if "::" in name else f"aten::{name}", rule) for name in names)
        return rule

    return register


def copy(to: View, source: Any) -> Kernel:
    return Kernel("fatwood::copy", [to, source], [to])


def fill(to: View, value: Any) -> Kernel:
    return Kernel("fill.Scalar", [to, value], [to])


def _fills_with(value: int) -> Rule:
    return lambda site, *_: [fill(site.result, value)]


def _fills_from(place: int) -> Rule:
    return lambda site, *args: [fill(site.result, args[place])]


_rule("clone", "_to_copy", "lift_fresh_copy")(lambda site, x, *_: [copy(site.result, x)])
_rule("copy")(lambda site, _, source, *__: [copy(site.result, source)])
_rule("zeros", "zeros_like", "new_zeros")(_fills_with(0))
_rule("ones", "ones_like", "new_ones")(_fills_with(1))
_rule("empty.memory_format", "empty_like", "empty_strided", "new_empty")(_fills_with(0))
_rule("scalar_tensor")(_fills_from(0))
_rule("full", "full_like")(_fills_from(1))
_rule("new_full")(_fills_from(2))


# Dynamo makes it of addcmul_.
@_rule("prims::fma")
def _(site: Site, first: Any, second: Any, addend: Any) -> Sequence[Kernel]:
    return [Kernel("addcmul", [addend, first, second], site.results)]


@_rule("embedding")
def _(site: Site, weight: View, indices: View, *_: Any) -> Sequence[Kernel]:
    # The core drops the copy if they lie densely already.
    dense = View(site.new_buffer(), indices.dtype, (), ()).reshaped(indices.sizes)
    count = math.prod(indices.sizes)
    rows = site.result.reshaped([count, weight.sizes[1]])
    return [
        copy(dense, indices),
        Kernel("index_select", [weight, 0, dense.reshaped([count])], [rows]),
    ]


@_rule("index_put")
def _(site: Site, x: View, indices: Any, values: View, accumulate: bool) -> Sequence[Kernel]:
    return [Kernel("_index_put_impl", [x, indices, values, accumulate], site.results)]


@_rule("arange.start_step")
def _count(site: Site, start: Any, end: Any, step: Any, *_: Any) -> Sequence[Kernel]:
    result = site.result
    # Integers are exact, and then rounded once, as stock's are in these dtypes.
    if not all(isinstance(each, int | torch.SymInt) for each in (start, end, step)) or (
        result.dtype not in (torch.int32, torch.int64, torch.float32, torch.float64)
    ):
        return []
    steps, sums, whole = (
        View(site.new_buffer(), torch.int64, (), ()).reshaped(result.sizes) for _ in range(3)
    )
    return [
        fill(steps, step),
        Kernel("cumsum", [steps, 0], [sums]),
        Kernel("add.Tensor", [sums, start - step, 1], [whole]),
        copy(result, whole),
    ]


_rule("arange")(lambda site, end, *_: _count(site, 0, end, 1))
_rule("arange.start")(lambda site, start, end, *_: _count(site, start, end, 1))


@_rule("repeat")
def _(site: Site, x: View, repeats: Sequence[Size]) -> Sequence[Kernel]:
    result, added = site.result, len(repeats) - len(x.sizes)
    if 2 * len(repeats) > MAX_RANK:
        return []
    # Each axis becomes two: the copies, and then the elements of one.
    axes = zip(
        repeats, [*[1] * added, *x.sizes], [*[0] * added, *x.strides], result.strides, strict=True
    )
    sizes, reads, writes = [], [], []
    for copies, size, read, write in axes:
        sizes += [copies, size]
        reads += [0, read]
        writes += [size * write, write]
    return [
        copy(replace(result, sizes=sizes, strides=writes), replace(x, sizes=sizes, strides=reads))
    ]


@_rule("_native_batch_norm_legit_no_training")
def _(site: Site, *args: Any) -> Sequence[Kernel]:
    return [Kernel("native_batch_norm", [*args[:5], False, *args[5:]], site.results)]


@_rule("_native_batch_norm_legit_functional")
def _(site: Site, *args: Any) -> Sequence[Kernel]:
    return [Kernel("native_batch_norm", args, site.results)] if args[5] else []


@_rule("_native_batch_norm_legit.no_stats")
def _(site: Site, *args: Any) -> Sequence[Kernel]:
    return [Kernel("native_batch_norm", [*args[:3], None, None, *args[3:]], site.results)]


@_rule("native_dropout")
def _(site: Site, x: View, p: float, train: bool | None) -> Sequence[Kernel]:
    drops = train is not False and 0 < p < 1
    return [Kernel("fatwood::dropout", [x, p, GENERATOR], site.results)] if drops else []


@_rule("bernoulli.p")
def _(site: Site, _x: View, p: float, generator: Any) -> Sequence[Kernel]:
    return [Kernel("bernoulli_.float", [site.result, p, generator], site.results)]


@_rule("stack")
def _(site: Site, items: Sequence[View], dim: int) -> Sequence[Kernel]:
    axis = dim % len(site.result.sizes)

    def widen(axes: Sequence[Size]) -> list[Size]:
        return [*axes[:axis], 1, *axes[axis:]]

    wide = [replace(item, sizes=widen(item.sizes), strides=widen(item.strides)) for item in items]
    return [Kernel("cat", [wide, axis], site.results)]


@_rule("slice_scatter")
def _(site: Site, base: View, source: View, *place: Any) -> Sequence[Kernel]:
    return [copy(site.result, base), copy(site.part(aten.slice.Tensor, *place), source)]


@_rule("select_scatter")
def _(site: Site, base: View, source: View, *place: Any) -> Sequence[Kernel]:
    return [copy(site.result, base), copy(site.part(aten.select.int, *place), source)]


@_rule("slice_backward")
def _(site: Site, grad: View, _sizes: Any, *place: Any) -> Sequence[Kernel]:
    return [fill(site.result, 0), copy(site.part(aten.slice.Tensor, *place), grad)]


@_rule("select_backward")
def _(site: Site, grad: View, _sizes: Any, *place: Any) -> Sequence[Kernel]:
    return [fill(site.result, 0), copy(site.part(aten.select.int, *place), grad)]


def _crop(x: View, widths: Sequence[Any]) -> View:
    """The widths are in pairs, from the last axis backwards."""
    sizes, offset = list(x.sizes), x.offset
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        sizes[-back] -= before + after
        offset += before * x.strides[-back] * x.dtype.itemsize
    return replace(x, sizes=sizes, offset=offset)


@_rule("constant_pad_nd")
def _(site: Site, x: View, pad: Sequence[Size], value: Any) -> Sequence[Kernel]:
    # A negative width crops.
    kept = _crop(x, [torch.sym_max(-width, 0) for width in pad])
    if all(statically_known_true(width <= 0) for width in pad):
        return [copy(site.result, kept)]
    inside = _crop(site.result, [torch.sym_max(width, 0) for width in pad])
    return [fill(site.result, value), copy(replace(inside, sizes=kept.sizes), kept)]
