"""Random numbers: dropout, the distributions, and sampling a token."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from fatwood._bench.inputs import BF16, F32, Case, Extent, label, rand


def random(n: Extent) -> Iterator[Case]:
    for shape in ((n(1024), n(1024)), (n(32), n(128))):
        for dtype in (F32, BF16, torch.float64):
            x, tag = rand(*shape, dtype=dtype), f"{shape[0]}x{shape[1]} {label(dtype)}"
            yield f"dropout {tag}", F.dropout, (x, 0.1)
            yield f"rand {tag}", torch.rand_like, (x,)
            yield f"randn {tag}", torch.randn_like, (x,)
            yield f"bernoulli {tag}", torch.bernoulli, (x.sigmoid(),)
            yield f"exponential {tag}", Tensor.exponential_, (x.clone(),)
    integers = torch.empty(n(1024), n(1024), dtype=torch.int64)
    for bound in (1000, 10**12):
        yield f"randint below {bound}", torch.randint_like, (integers, bound)
    yield "multinomial", torch.multinomial, (rand(1, n(50000)).softmax(1), 1)
