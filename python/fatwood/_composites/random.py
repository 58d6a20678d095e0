"""dropout in one pass, and F.dropout on it."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import autograd, meta, takes_over

_forward = torch.ops.fatwood.dropout.default
_backward = torch.ops.aten.native_dropout_backward.default

# Elements. For fewer, recording the backward in Python costs more than the passes that it saves.
_FEWEST_RECORDED = 262144


@meta("dropout")
def _(x: Tensor, p: float, *, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    return x * torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


def _to_float32(value: float) -> float:
    return ctypes.c_float(value).value


def _scale(p: float, dtype: torch.dtype) -> float:
    """Return what the forward multiplies by: 1 / (1 - p), rounded as PyTorch's noise is."""
    if p == 1 or dtype is torch.float64:
        return 1 / (1 - p) if p < 1 else 0.0
    # No tensor is made, since this may be traced.
    fraction, exponent = math.frexp(_to_float32(1 / _to_float32(1 - p)))
    spacing = torch.finfo(dtype).eps / 2
    return math.ldexp(round(fraction / spacing) * spacing, exponent)


def _save(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Any) -> None:
    ctx.save_for_backward(output[1])
    ctx.p = inputs[1]
    ctx.set_materialize_grads(False)


@autograd("dropout", _save)
def _(ctx: Any, grad: Tensor | None, _mask: None) -> Any:
    if grad is None:
        return None, None
    return _backward(grad, *ctx.saved_tensors, _scale(ctx.p, grad.dtype)), None


@takes_over("dropout")
def _(x: Tensor, p: float, train: bool) -> Any:
    if not (train and 0 < p < 1):
        return NotImplemented
    recorded = x.requires_grad and torch.is_grad_enabled()
    if x.numel() < (_FEWEST_RECORDED if recorded else 1):
        return NotImplemented
    return _forward(x, p)[0]
