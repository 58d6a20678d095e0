"""The arguments of attention and of masked softmaxes."""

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


def typed_mask(s: Sampler, scores: list[int]) -> Given:
    batch, _, length, _ = scores
    kind = s.random.randrange(3)
    shape = [[length, length], [batch, length], scores][kind]
    return {"mask": s.tensor(shape, torch.bool), "mask_type": kind}


def masked_softmax(s: Sampler) -> Given:
    """Stock takes its result to be contiguous."""
    length = 70 if s.large else s.random.choice([1, 3, 17])
    shape = [s.random.randint(1, 3), s.random.randint(1, 3), length, length]
    dim = s.random.choice([None, 3, -1, s.random.randrange(4)])
    return {"self": s.tensor(shape, tidy=True), "dim": dim} | typed_mask(s, shape)


def multi_head(s: Sampler) -> Given:
    """Halves would be rounded between its steps, which the bounds do not allow for."""
    dtype = torch.float64 if s.dtype is torch.float64 else torch.float32
    batch, heads = s.random.randint(1, 3), s.random.randint(1, 3)
    length, width = 160 if s.large else s.random.choice([1, 3, 17]), heads * s.random.choice([1, 8])
    shapes = {
        **{name: [batch, length, width] for name in ("query", "key", "value")},
        "qkv_weight": [3 * width, width],
        "qkv_bias": [3 * width],
        "proj_weight": [width, width],
        "proj_bias": [width],
    }
    tensors = {name: s.tensor(shape, dtype, (-0.5, 0.5)) for name, shape in shapes.items()}
    mask = typed_mask(s, [batch, heads, length, length]) if s.chance(0.7) else {"mask": None}
    needs_weights = not s.large and s.chance(0.1)
    return tensors | mask | {"embed_dim": width, "num_head": heads, "need_weights": needs_weights}


RECIPES = {
    "flash_attention": attention,
    "_masked_softmax": masked_softmax,
    "multi_head_attention": multi_head,
}
