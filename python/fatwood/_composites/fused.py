"""Gated linear units, rotary embeddings, and the routing of tokens to experts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fatwood._composites import autograd, meta

_ops = torch.ops.fatwood


def _save_inputs(ctx: Any, inputs: Any, output: Any) -> None:
    """The operators here take their tensors first, and then their options."""
    count = sum(each is None or isinstance(each, Tensor) for each in inputs)
    ctx.save_for_backward(*inputs[:count])
    ctx.options = inputs[count:]


@meta("swiglu")
@meta("geglu")
def _(x: Tensor, dim: int = -1, approximate: str = "none") -> Tensor:
    shape = list(x.shape)
    shape[dim] //= 2
    return x.new_empty(shape)


@meta("swiglu_backward")
@meta("geglu_backward")
def _(grad: Tensor, x: Tensor, dim: int = -1, approximate: str = "none") -> Tensor:
    return x.new_empty(x.shape)


def _gated_backward(ctx: Any, grad: Tensor, fused: Any, activate: Callable[..., Tensor]) -> Any:
    [x] = ctx.saved_tensors
    if torch.is_grad_enabled():
        # A double backward needs PyTorch's own operators.
        gate, value = x.chunk(2, ctx.options[0])
        [grad_input] = torch.autograd.grad(activate(gate) * value, x, grad, create_graph=True)
    else:
        grad_input = fused(grad, x, *ctx.options)
    return grad_input, *[None] * len(ctx.options)


@autograd("swiglu", _save_inputs)
def _(ctx: Any, grad: Tensor) -> Any:
    return _gated_backward(ctx, grad, _ops.swiglu_backward, F.silu)


@autograd("geglu", _save_inputs)
def _(ctx: Any, grad: Tensor) -> Any:
    gelu = partial(F.gelu, approximate=ctx.options[1])
    return _gated_backward(ctx, grad, _ops.geglu_backward, gelu)


@meta("rotary_mul")
def _(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    return x.new_empty(x.shape)


def _pairs(x: Tensor, interleaved: bool) -> tuple[Tensor, ...]:
    return (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)


def _join_pairs(first: Tensor, second: Tensor, interleaved: bool) -> Tensor:
    return torch.stack((first, second), -1 if interleaved else -2).flatten(-2)


def _save_rotary(ctx: Any, inputs: Any, output: Any) -> None:
    x, cos, sin, ctx.interleaved = inputs
    ctx.save_for_backward(x if cos.requires_grad or sin.requires_grad else None, cos, sin)


@autograd("rotary_mul", _save_rotary)
def _(ctx: Any, grad: Tensor) -> Any:
    x, cos, sin = ctx.saved_tensors
    grad_input = grad_cos = grad_sin = None
    if ctx.needs_input_grad[0]:
        # The transpose is a rotation too, with each pair's sines negated and swapped.
        first, second = _pairs(-sin, ctx.interleaved)
        back = _join_pairs(second, first, ctx.interleaved)
        grad_input = _ops.rotary_mul(grad, cos, back, ctx.interleaved)
    if x is not None:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        first, second = _pairs(x, ctx.interleaved)
        grad_cos = (grad * x).sum_to_size(cos.shape)
        grad_sin = (grad * _join_pairs(-second, first, ctx.interleaved)).sum_to_size(sin.shape)
    return grad_input, grad_cos, grad_sin, None


@meta("moe_token_permute")
def _(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    positions = experts.new_empty(experts.shape, dtype=torch.int64)
    return tokens.new_empty((experts.numel(), tokens.shape[1])), positions


def permute_by_parts(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    """It is a sort and a gather, for which PyTorch's CUDA kernels serve."""
    if not (tokens.ndim == experts.ndim == 2 and len(tokens) == len(experts)):
        raise RuntimeError(
            "fatwood::moe_token_permute: `tokens` and `experts` must be matrices with a row for "
            f"each token, but have shapes {list(tokens.shape)} and {list(experts.shape)}"
        )
    if experts.dtype not in (torch.int32, torch.int64):
        raise RuntimeError("fatwood::moe_token_permute: `experts` must be int32 or int64")
    order = experts.flatten().argsort(stable=True)
    places = torch.arange(len(order), device=order.device)
    positions = torch.empty_like(order).scatter_(0, order, places).view(experts.shape)
    return tokens.index_select(0, order // max(experts.shape[1], 1)), positions


@autograd("moe_token_permute", lambda ctx, inputs, output: ctx.save_for_backward(output[1]))
def _(ctx: Any, grad: Tensor, _positions: Tensor) -> Any:
    return _ops.moe_token_unpermute(grad, *ctx.saved_tensors), None


@meta("moe_token_unpermute")
def _(permuted: Tensor, positions: Tensor, probs: Tensor | None = None) -> Tensor:
    return permuted.new_empty((positions.shape[0], permuted.shape[1]))


@autograd("moe_token_unpermute", _save_inputs)
def _(ctx: Any, grad: Tensor) -> Any:
    permuted, positions, probs = ctx.saved_tensors
    grad, flat = grad.unsqueeze(1).expand(*positions.shape, -1), positions.flatten()
    grad_permuted = grad_probs = None
    if ctx.needs_input_grad[0]:
        weighted = grad if probs is None else grad * probs.unsqueeze(2)
        rows = weighted.flatten(0, 1)
        grad_permuted = rows.new_zeros(permuted.shape).index_add_(0, flat, rows)
    if probs is not None and ctx.needs_input_grad[2]:
        chosen = permuted.index_select(0, flat).view(grad.shape)
        grad_probs = (chosen.to(torch.promote_types(grad.dtype, torch.float32)) * grad).sum(2)
    return grad_permuted, None, grad_probs
