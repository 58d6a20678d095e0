"""Speed cases for pooling, padding, unfolding and shuffling."""

from collections.abc import Iterator
from typing import Any

import torch

from fatwood._bench.inputs import Case, Extent, aten, describe, rand, varieties


def gradient_like(y: torch.Tensor) -> torch.Tensor:
    return rand(*y.shape, dtype=y.dtype, last=not y.is_contiguous())


def pool(kind: str, x: torch.Tensor, *sizes: int) -> Iterator[Case]:
    """Yield a forward and its backward, given an output size or a kernel, stride and padding."""
    rank = x.dim() - 2
    name, defaults = {
        "max": (f"max_pool{rank}d_with_indices", ([1] * rank, False)),
        "avg": (f"avg_pool{rank}d", (False, True, None)),
        "adaptive_max": (f"adaptive_max_pool{rank}d", ()),
        "adaptive_avg": (f"_adaptive_avg_pool{rank}d", ()),
    }[kind]
    options: tuple[Any, ...] = (*([size] * rank for size in sizes), *defaults)
    forward, tag = getattr(aten, name).default, f"{'/'.join(map(str, sizes))} {describe(x)}"
    yield f"{kind} {tag}", forward, (x, *options)
    if x.is_floating_point():
        y, *indices = forward(x, *options) if "max" in kind else (forward(x, *options),)
        arguments = gradient_like(y), x, *(() if "adaptive" in kind else options), *indices
        yield f"{kind} backward {tag}", getattr(aten, f"{name}_backward").default, arguments


def pooling(n: Extent) -> Iterator[Case]:
    """The usual windows, on feature maps, small planes, images and volumes."""
    for x in varieties(4, 64, n(64), n(64)):
        for kind in ("max", "avg"):
            yield from pool(kind, x, 2, 2, 0)
            yield from pool(kind, x, 3, 2, 1)
            yield from pool(f"adaptive_{kind}", x, 7)
    for x in varieties(8, n(256), 14, 14):
        yield from pool("max", x, 5, 1, 2)
        yield from pool("avg", x, 3, 1, 1)
    for x in varieties(1, 3, n(512), n(512)):
        yield from pool("max", x, 3, 1, 1)
        yield from pool("avg", x, 2, 2, 0)
    for x in varieties(1, 8, n(48), n(48), n(48)):
        yield from pool("max", x, 2, 2, 0)
        yield from pool("adaptive_avg", x, 5)
    yield from pool("avg", rand(1, 8, n(48), n(48), n(48)), 3, 2, 1)
    for last in (False, True):
        yield from pool("max", rand(4, 64, n(64), n(64), dtype=torch.int32, last=last), 2, 2, 0)


def pad(mode: str, x: torch.Tensor, width: int) -> Iterator[Case]:
    rank = x.dim() - 2
    name, padding = f"{mode}_pad{rank}d", [width] * 2 * rank
    forward, tag = getattr(aten, name).default, f"{width} {describe(x)}"
    yield f"{mode} {tag}", forward, (x, padding)
    arguments = gradient_like(forward(x, padding)), x, padding
    yield f"{mode} backward {tag}", getattr(aten, f"{name}_backward").default, arguments


def unfold(x: torch.Tensor, kernel: int, stride: int, padding: int) -> Iterator[Case]:
    options = [kernel] * 2, [1, 1], [padding] * 2, [stride] * 2
    tag = f"{kernel}/{stride}/{padding} {describe(x)}"
    yield f"im2col {tag}", aten.im2col.default, (x, *options)
    if x.is_contiguous():
        columns = aten.im2col(x, *options)
        yield f"col2im {tag}", aten.col2im.default, (columns, list(x.shape[2:]), *options)


def rearranging(n: Extent) -> Iterator[Case]:
    """The operators that only move elements, and their transposes."""
    for x in varieties(4, 64, 2 * n(32), 2 * n(32)):
        yield from pad("reflection", x, 1)
        yield from pad("replication", x, 3)
        yield from unfold(x[:1], 3, 1, 1)
        yield from unfold(x[:1], 3, 2, 1)
        for name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle"):
            yield f"{name} 2 {describe(x)}", getattr(aten, name).default, (x, 2)
    for x in varieties(1, 48, n(180), n(320)):
        yield f"pixel_shuffle 4 {describe(x)}", aten.pixel_shuffle.default, (x, 4)
    for x in varieties(8, n(256), 7, 7):
        yield from pad("reflection", x, 1)
        yield from unfold(x, 3, 1, 1)
    for x in varieties(2, 3, n(224), n(224)):
        yield from pad("reflection", x, 3)
        yield from unfold(x, 16, 16, 0)
    for x in (*varieties(8, 16, n(8192)), *varieties(1, 8, n(48), n(48), n(48))):
        yield from pad("replication", x, 1)
