"""What graph networks, recommenders and audio front ends call besides the usual operators."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.nn import functional

from fatwood._bench.inputs import Case, Extent, rand


def _graphs(n: Extent) -> Iterator[Case]:
    targets = torch.randint(n(9000), (n(70000),))
    for width in (1, 20, 128):
        nodes, messages = rand(n(9000), width), rand(len(targets), width)
        spread, tag = targets[:, None].expand_as(messages), f"rows of {width}"
        for adds in (False, True):
            name = f"x[i] {'+' * adds}= {tag}"
            yield name, torch.index_put, (nodes, (targets,), messages, adds)
        for how in ("mean", "amax"):
            name = f"scatter_reduce {how} {tag}"
            yield name, torch.scatter_reduce, (nodes, 0, spread, messages, how)
        offsets = torch.arange(0, len(targets), 12)
        for mode in ("sum", "max"):
            bag = partial(functional.embedding_bag, mode=mode)
            yield f"embedding_bag {mode} {tag}", bag, (targets, nodes, offsets)
    yield "repeat_interleave", torch.repeat_interleave, (targets % 7,)
    yield "bincount", torch.bincount, (targets,)
    yield "unique with inverse", partial(torch.unique, return_inverse=True), (targets,)
    yield "isin", torch.isin, (targets, targets[:300])


def _statistics(n: Extent) -> Iterator[Case]:
    x = rand(n(700), n(900))
    yield "masked_scatter", torch.masked_scatter, (x, x > 1, x)
    yield "bucketize", torch.bucketize, (x, torch.linspace(-3, 3, 255))
    yield "histc", torch.histc, (x,)
    yield "unique of floats", torch.unique, (x,)
    yield "median of all", torch.median, (x,)
    for dim in (0, 1):
        for function in (torch.median, torch.cummax, torch.logsumexp):
            yield f"{function.__name__} dim {dim}", function, (x, dim)
    for width in (3, 100):
        yield f"cdist of {width}", torch.cdist, (rand(n(400), width), rand(n(300), width), 1.0)


def _audio(n: Extent) -> Iterator[Case]:
    z = torch.view_as_complex(rand(n(201), n(1500), 2))
    for function in (torch.abs, torch.angle, torch.exp):
        yield f"complex {function.__name__}", function, (z,)
    yield "complex mul", torch.mul, (z, z.flip(0))
    yield "complex div", torch.div, (z, z.flip(0))
    yield "polar", torch.polar, (z.abs(), z.angle())
    scores, labels = rand(n(300), 8, 40).log_softmax(2), torch.randint(1, 40, (8, 25))
    yield "ctc_loss", functional.ctc_loss, (scores, labels, [len(scores)] * 8, [25] * 8)


def others(n: Extent) -> Iterator[Case]:
    for group in (_graphs, _statistics, _audio):
        yield from group(n)
    x, index = rand(4, 16), torch.tensor([2, 0])
    yield "tiny x[i] = v", torch.index_put, (x, (index,), x[:2])
    yield "tiny arange", torch.arange, (16,)
    yield "tiny equal", lambda x: torch.tensor(torch.equal(x, x + 0)), (x,)
