"""rms_norm and add_rms_norm, and F.rms_norm on the first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import autograd, meta, takes_over

_forward = torch.ops.fatwood.rms_norm.default
_backward = torch.ops.fatwood.rms_norm_backward.default

_HALVES = (torch.float16, torch.bfloat16)
_DEFAULT_EPS = {
    torch.float64: torch.finfo(torch.float64).eps,
    **dict.fromkeys((torch.float32, *_HALVES), torch.finfo(torch.float32).eps),
}


def _axis_count(weight: Tensor | None) -> int:
    return 1 if weight is None else weight.ndim


@meta("rms_norm")
def _(x: Tensor, weight: Tensor | None = None, eps: float = 0) -> tuple[Tensor, Tensor]:
    axes, compute = _axis_count(weight), torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(x.shape), x.new_empty((*x.shape[:-axes], *[1] * axes), dtype=compute)


@meta("add_rms_norm")
def _(x: Tensor, residual: Tensor, weight: Tensor | None = None, eps: float = 0) -> Any:
    return *_forward(x, weight), x.new_empty(x.shape)


@meta("rms_norm_backward")
def _(grad: Tensor, x: Tensor, rstd: Tensor, weight: Any, mask: Sequence[bool]) -> Any:
    pairs = zip((x, weight), mask, strict=True)
    return tuple(like.new_empty(like.shape) if wanted else None for like, wanted in pairs)


def _differentiable_backward(grad: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> Any:
    """The same gradients from PyTorch's operators, for a double backward."""
    axes = tuple(range(-_axis_count(weight), 0))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    rstd = (wide.square().mean(axes, keepdim=True) + eps).rsqrt()
    normal, grad = wide * rstd, grad.to(wide.dtype)
    scaled = grad if weight is None else grad * weight
    grad_input = (scaled - normal * (scaled * normal).mean(axes, keepdim=True)) * rstd
    return grad_input, None if weight is None else (grad * normal).sum_to_size(weight.shape)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    normalised = output[2] if len(output) == 3 else inputs[0]
    ctx.save_for_backward(normalised, output[1], inputs[-2])
    ctx.eps = inputs[-1]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, of_input: bool, weight_place: int) -> Any:
    if grad is None:
        return None, None
    x, rstd, weight = ctx.saved_tensors
    if torch.is_grad_enabled():
        return _differentiable_backward(grad, x, weight, ctx.eps)
    of_weight = weight is not None and ctx.needs_input_grad[weight_place]
    return _backward(grad, x, rstd, weight, (of_input, of_weight))


@autograd("rms_norm", _save)
def _(ctx: Any, grad: Tensor | None, _rstd: None) -> Any:
    return *_gradients(ctx, grad, ctx.needs_input_grad[0], 1), None


@autograd("add_rms_norm", _save)
def _(ctx: Any, grad: Tensor | None, _rstd: None, grad_sum: Tensor | None) -> Any:
    grad_input, grad_weight = _gradients(ctx, grad, any(ctx.needs_input_grad[:2]), 2)
    if grad_sum is not None:
        grad_input = grad_sum if grad_input is None else grad_input + grad_sum
    return grad_input, grad_input, grad_weight, None


@takes_over("rms_norm")
def _(x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Any:
    dtype = x.dtype
    if weight is None:
        fits = x.shape[-1:] == tuple(shape)
    else:
        fits = weight.shape == tuple(shape) and weight.dtype == dtype
    # PyTorch keeps the strides of what may be channels-last.
    if not fits or dtype not in _DEFAULT_EPS or (x.ndim > 3 and x.stride(1) <= x.stride(-1)):
        return NotImplemented
    # In these cases PyTorch does not save the input itself, so the program may go on to change it.
    unsaved = dtype in _HALVES if x.requires_grad else weight is not None and weight.requires_grad
    if unsaved and torch.is_grad_enabled():
        x = x.clone()
    return _forward(x, weight, _DEFAULT_EPS[dtype] if eps is None else eps)[0]
