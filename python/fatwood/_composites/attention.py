"""scaled_dot_product_attention with dropout, for which PyTorch has no fused kernel on the CPU."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import autograd, meta, takes_over
from fatwood._library import default_tier

_forward = torch.ops.fatwood._attention_with_dropout.default
_backward = torch.ops.fatwood._attention_with_dropout_backward.default

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@functools.cache
def _has_vectors() -> bool:
    """The portable kernels would be slower than PyTorch's products."""
    return default_tier() != "portable"


def _empty_by_position(like: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    batch, heads, length, _ = like.shape
    return like.new_empty((batch, length, heads, width), dtype=dtype).transpose(1, 2)


@meta("_attention_with_dropout")
def _(query: Tensor, *_rest: Any) -> tuple[Tensor, Tensor]:
    compute = torch.promote_types(query.dtype, torch.float32)
    return query.new_empty(query.shape), _empty_by_position(query, 2, compute)


@meta("_attention_with_dropout_backward")
def _(_grad: Tensor, _out: Tensor, _logsumexp: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(_empty_by_position(x, x.shape[3], x.dtype) for x in inputs[:3])


def _differentiable_backward(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    """The same gradients from PyTorch's operators, for a double backward."""
    query, key, value, keep, mask, dropout_p, is_causal, scale = inputs
    scale = query.shape[3] ** -0.5 if scale is None else scale
    group = query.shape[1] // key.shape[1]
    key, value = (x.repeat_interleave(group, 1) for x in (key, value))
    scores = query @ key.mT * scale + (0 if mask is None else mask)
    if is_causal:
        scores = scores.masked_fill(keep.new_ones(keep.shape[2:]).triu(1), -math.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1).to(query.dtype)
    kept = weights * keep / (1 - dropout_p)
    terms = grad @ value.mT * kept
    grad_scores = (terms - weights * terms.sum(-1, keepdim=True)) * scale
    of_keys = (x.unflatten(1, (-1, group)).sum(2) for x in (grad_scores.mT @ query, kept.mT @ grad))
    return grad_scores @ key, *of_keys


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(output[1])


@autograd("_attention_with_dropout", _save)
def _(ctx: Any, grad: Tensor, _logsumexp: Tensor) -> Any:
    out, logsumexp, *tensors = ctx.saved_tensors
    inputs = (*tensors, *ctx.options)
    if torch.is_grad_enabled():
        return *_differentiable_backward(grad, *inputs), *[None] * 5
    return *_backward(grad, out, logsumexp, *inputs), *[None] * 5


def _factors_fit(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    if not (query.ndim == key.ndim == 4 and query.numel() and key.numel()):
        return False
    heads, key_heads = query.shape[1], key.shape[1]
    return (
        query.dtype in _FLOATS
        and query.dtype == key.dtype == value.dtype
        and key.shape == value.shape
        and query.shape[::3] == key.shape[::3]
        and (heads % key_heads == 0 if enable_gqa else heads == key_heads)
    )


def _mask_fits(mask: Tensor, scores: tuple[int, ...], dtype: torch.dtype) -> bool:
    return (
        mask.dtype in (torch.bool, torch.float32, dtype)
        and not mask.requires_grad
        and mask.ndim <= len(scores)
        and all(own in (1, size) for own, size in zip(mask.shape[::-1], scores[::-1], strict=False))
    )


@takes_over("scaled_dot_product_attention")
def attend_with_dropout(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    # Everything is checked before the generator advances, since PyTorch would draw again.
    if not (0 < dropout_p < 1 and _has_vectors() and _factors_fit(query, key, value, enable_gqa)):
        return NotImplemented
    # A program that has picked a back end gets PyTorch's.
    if not (torch._C._get_flash_sdp_enabled() and torch._C._get_math_sdp_enabled()):
        return NotImplemented
    scores = (*query.shape[:3], key.shape[2])
    if mask is not None and (is_causal or not _mask_fits(mask, scores, query.dtype)):
        return NotImplemented

    # PyTorch computes halves in float32. It saves none of these tensors themselves, so the program
    # may go on to change them.
    records = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    compute = torch.promote_types(query.dtype, torch.float32)
    factors = [x.to(compute, copy=records) for x in (query, key, value)]
    if mask is not None:
        mask = mask.view(*[1] * (len(scores) - mask.ndim), *mask.shape)
        if mask.dtype is torch.bool:
            mask = torch.where(mask, query.new_zeros(()), -math.inf)
        mask = mask.to(compute, copy=records)
    keep = query.new_empty(scores, dtype=torch.bool).bernoulli_(1 - dropout_p)
    result = _forward(*factors, keep, mask, dropout_p, is_causal, scale)[0]
    return result.to(query.dtype, copy=records)
