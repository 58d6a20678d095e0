"""Matrix products: those of layers, forward and backward, and awkward shapes."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F

from fatwood._bench.inputs import BF16, F16, F32, Case, Extent, label, rand


def layer(shape: Iterable[int], dtype: torch.dtype) -> Iterator[Case]:
    rows, depth, columns = shape
    x, weight = rand(rows, depth, dtype=dtype), rand(columns, depth, dtype=dtype)
    gradient, tag = rand(rows, columns, dtype=dtype), f"{rows}x{depth}x{columns} {label(dtype)}"
    yield f"linear {tag}", F.linear, (x, weight, rand(columns, dtype=dtype))
    yield f"input gradient {tag}", torch.mm, (gradient, weight)
    yield f"weight gradient {tag}", torch.mm, (gradient.t(), x)


def matmul(n: Extent) -> Iterator[Case]:
    for shape in (
        (512, 256, 1024),
        (1024, 1024, 1024),
        (256, 256, 8192),
        (128, 768, 768),
        (32, 768, 3072),
        (8, 2048, 2048),
        (3, 2048, 2048),
        (1, 2048, 2048),
        (20000, 64, 10),
        (32, 64, 64),
    ):
        yield from layer(map(n, shape), F32)
    for dtype in (torch.float64, F16, BF16):
        for shape in ((256, 256, 512), (1, 2048, 2048)):
            yield from layer(map(n, shape), dtype)
    for batch, rows, depth, columns in (
        (16, 128, 64, 128),
        (96, 1, 64, 512),
        (2000, 16, 16, 16),
        (5000, 8, 8, 8),
        (10000, 3, 3, 3),
        (300, 1, 334, 6),
    ):
        left, tag = rand(n(batch), rows, depth), f"{n(batch)} of {rows}x{depth}x{columns}"
        yield f"bmm {tag}", torch.bmm, (left, rand(n(batch), depth, columns))
        yield f"bmm {tag}, transposed", torch.bmm, (left, rand(n(batch), columns, depth).mT)
    for length in (64, 4096, 1000000):
        yield f"dot {n(length)}", torch.dot, (rand(n(length)), rand(n(length)))
    yield "mv", torch.mv, (rand(n(1024), n(1024)), rand(n(1024)))
    for depth, columns in ((3, 1), (3, 3), (12, 12)):
        points = rand(n(50000), depth)
        yield f"points {depth}x{columns}", torch.mm, (points, rand(depth, columns))
    yield "mm 4x4x4", torch.mm, (rand(4, 4), rand(4, 4))
