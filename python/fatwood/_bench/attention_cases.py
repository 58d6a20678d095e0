"""Attention in encoders, decoders and vision transformers, forward and backward."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fatwood._bench.inputs import BF16, F32, Case, Extent, label, rand


def gradient(attend: Callable[..., Tensor], *factors: Tensor) -> Tensor:
    factors = tuple(x.detach().requires_grad_() for x in factors)
    result = attend(*factors)
    return torch.autograd.grad(result, factors, result)[0]


def attention(n: Extent) -> Iterator[Case]:
    attend = partial(F.scaled_dot_product_attention, enable_gqa=True)
    padding = torch.arange(n(128)) < torch.linspace(n(64), n(128), 8).view(8, 1, 1, 1)
    window = torch.ones(n(1024), n(1024), dtype=torch.bool).tril().triu(-n(128))
    for name, function, (batch, length, heads, width), dtype in (
        ("long", attend, (1, 1500, 6, 64), F32),
        ("short", attend, (64, 49, 3, 32), F32),
        ("padded", partial(attend, attn_mask=padding), (8, 128, 12, 32), F32),
        ("sliding window", partial(attend, attn_mask=window), (1, 1024, 4, 64), F32),
        ("causal", partial(attend, is_causal=True), (2, 512, 8, 64), F32),
        ("causal", partial(attend, is_causal=True), (1, 256, 9, 64), BF16),
        ("dropout", partial(attend, dropout_p=0.1), (4, 128, 12, 64), F32),
    ):
        factors = tuple(
            rand(batch, n(length), heads, width, dtype=dtype).transpose(1, 2) for _ in range(3)
        )
        yield f"{name} {label(dtype)}", function, factors
        yield f"{name} {label(dtype)}, both ways", partial(gradient, function), factors
    for dtype in (F32, BF16):
        for heads in (8, 32):
            cache = [rand(1, 8, n(2048), 64, dtype=dtype) for _ in range(2)]
            query = rand(1, heads, 1, 64, dtype=dtype)
            yield f"one token, {heads} heads on 8 {label(dtype)}", attend, (query, *cache)
