"""Indexing, scattering, masks and sorting."""

from collections.abc import Iterator
from functools import partial

import torch

from fatwood._bench.inputs import BF16, F32, Case, Extent, label, rand

aten = torch.ops.aten


def pick(x: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
    return x[indices]


def indexing(n: Extent) -> Iterator[Case]:
    matrix, vector = rand(n(1024), n(1024)), rand(n(1000000))
    rows, places = torch.randint(n(1024), (n(1024),)), torch.randint(n(1024), matrix.shape)
    anywhere = torch.randint(len(vector), vector.shape)
    yield "x[i] of a vector", pick, (vector, anywhere)
    yield "x[i, j]", pick, (matrix, places, places.flip(0))
    yield "x[i] of rows", pick, (matrix, rows)
    yield "index_select of a vector", torch.index_select, (vector, 0, anywhere)
    yield "scatter_add of a vector", torch.scatter_add, (vector, 0, anywhere, vector)
    for dim in (0, 1):
        yield f"index_select dim {dim}", torch.index_select, (matrix, dim, rows)
        yield f"index_add dim {dim}", torch.index_add, (matrix, dim, rows, matrix)
        yield f"gather dim {dim}", torch.gather, (matrix, dim, places)
        yield f"scatter dim {dim}", torch.scatter, (matrix, dim, places, matrix)
        yield f"scatter_add dim {dim}", torch.scatter_add, (matrix, dim, places, matrix)
    for dtype in (F32, BF16):
        for width in (3, 16, 64, 512):
            table = rand(n(8000), width, dtype=dtype)
            index = torch.randint(len(table), (n(1000000) // max(width, 16),))
            picked, tag = table[index], f"rows of {width} {label(dtype)}"
            spread = index[:, None].expand_as(picked)
            yield f"index_select {tag}", torch.index_select, (table, 0, index)
            yield f"index_add {tag}", torch.index_add, (table, 0, index, picked)
            yield f"scatter_add {tag}", torch.scatter_add, (table, 0, spread, picked)
            backward = (picked, index, len(table), -1, False)
            yield f"embedding backward {tag}", aten.embedding_dense_backward.default, backward
    photo = torch.randint(256, (n(720), n(1280), 3), dtype=torch.uint8)
    yield "index_select of channels", torch.index_select, (photo, 2, torch.tensor([2, 1, 0]))
    x, index = rand(4, 16), torch.randint(4, (4, 16))
    yield "tiny x[i]", pick, (x, index[0])
    yield "tiny index_select", torch.index_select, (x, 0, index[0])
    yield "tiny gather", torch.gather, (x, 1, index)
    yield "tiny scatter_add", torch.scatter_add, (x, 1, index, x)


def masks(n: Extent) -> Iterator[Case]:
    x, points = rand(n(1024), n(1024)), rand(n(300000), 3)
    for share in (0.01, 0.5, 0.9):
        mask = torch.rand(x.shape) < share
        yield f"nonzero of a vector, {share} set", torch.nonzero, (mask.flatten(),)
        yield f"nonzero of a matrix, {share} set", torch.nonzero, (mask,)
        yield f"nonzero of floats, {share} set", torch.nonzero, (x * mask,)
        yield f"x[mask], {share} set", pick, (x, mask)
        yield f"masked_select, {share} set", torch.masked_select, (x, mask)
        yield f"points[mask], {share} set", pick, (points, mask.flatten()[: len(points)])
    tiny = rand(4, 16)
    yield "tiny nonzero", torch.nonzero, (tiny > 0.5,)
    yield "tiny x[mask]", pick, (tiny, tiny > 0.5)


def sorting(n: Extent) -> Iterator[Case]:
    for dtype in (F32, BF16, torch.float64, torch.int32, torch.int64):
        for shape in ((n(1000000),), (n(20000),), (n(256), n(1024)), (n(4096), 64), (n(16384), 8)):
            x = (torch.randn(shape) * 1e5).to(dtype)
            yield f"sort {list(shape)} {label(dtype)}", torch.sort, (x,)
    yield "sort dim 0", torch.sort, (rand(n(1024), n(256)), 0)
    yield "stable sort", partial(torch.sort, stable=True), (rand(n(256), n(1024)),)
    yield "tiny sort", torch.sort, (rand(16),)
    yield "sort of triples", torch.sort, (rand(n(100000), 3),)
    logits = rand(8, n(50000))
    yield "topk of masked logits", torch.topk, (logits.masked_fill(logits < 3.5, -1e9), 50)
    for shape, k in (
        ((n(1000000),), 100),
        ((8, n(50000)), 50),
        ((n(256), n(1000)), 5),
        ((n(256), n(1000)), 1),
        ((n(256), n(1000)), n(300)),
        ((n(4096), 64), 2),
        ((n(4096), 8), 2),
    ):
        yield f"topk {k} of {list(shape)}", torch.topk, (rand(*shape), k)
