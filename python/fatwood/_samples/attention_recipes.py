"""The arguments of attention and of its backward."""

import math

import torch
from torch import Tensor

from fatwood._samples.sampler import FLOATS, Given, Sampler


def attention(s: Sampler) -> Given:
    """Stock takes the features and a mask's keys to be dense."""
    dtype = s.dtype if s.dtype in FLOATS else torch.float32
    lengths = [150, 270] if s.large else [1, 1, 3, 17, 70]
    batch, key_heads, group = (s.random.randint(1, 2) for _ in range(3))
    queries, keys, width = *s.random.choices(lengths, k=2), s.random.choice([1, 8, 20])

    def heads(count: int, length: int) -> Tensor:
        if s.chance(0.5):
            return s.tensor([batch, count, length, width], dtype, (-1, 1), tidy=True)
        return s.tensor([batch, length, count, width], dtype, (-1, 1), tidy=True).transpose(1, 2)

    query, grad_out, out = (heads(key_heads * group, queries) for _ in range(3))
    shape = [s.random.choice([1, size]) for size in query.shape[:3]] + [keys]
    mask = s.tensor(shape[s.random.choice([0, 2]) :], dtype, (-2, 1), tidy=True)
    wide = torch.promote_types(dtype, torch.float32)
    return {
        "query": query,
        "key": heads(key_heads, keys),
        "value": heads(key_heads, keys),
        "dropout_p": 0.0 if s.large or s.chance(0.9) else 0.5,
        "attn_mask": s.maybe(mask.masked_fill(mask < -1, -math.inf)),
        "scale": s.random.choice([None, 0.25]),
        "grad_out": grad_out,
        "out": out,
        "logsumexp": s.tensor(query.shape[:3], wide, (4, 5), tidy=True),
    }


RECIPES = {"flash_attention": attention}
