"""The operators on quantised weights. Gradients pass straight through the rounding of an input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import autograd, meta


@meta("quantize_weight")
def _(weight: Tensor, bits: int = 8) -> tuple[Tensor, Tensor]:
    panels, groups = (weight.shape[0] + 15) // 16, (weight.shape[1] + 31) // 32
    return (
        weight.new_empty((panels, groups, bits, 16, 4), dtype=torch.uint8),
        weight.new_empty((panels, groups, 16), dtype=torch.bfloat16),
    )


@meta("quantized_embedding")
def _(indices: Tensor, codes: Tensor, scales: Tensor, shape: Sequence[int], dtype: Any) -> Tensor:
    return indices.new_empty((*indices.shape, shape[1]), dtype=dtype)


@meta("quantized_linear")
def _(x: Tensor, codes: Tensor, scales: Tensor, out_features: int, bias: Any = None) -> Tensor:
    return x.new_empty((*x.shape[:-1], out_features))


def _int8_layer(x: Tensor, weight: Tensor, scales: Tensor, bias: Any = None) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


meta("int8_linear")(_int8_layer)
meta("dynamic_int8_linear")(_int8_layer)


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.shape = inputs[3], inputs[0].shape[-1]


@autograd("quantized_linear", _save)
def _(ctx: Any, grad: Tensor) -> Any:
    needed, grad_input, grad_bias = ctx.needs_input_grad, None, None
    if needed[0]:
        rows = torch.arange(ctx.shape[0], device=grad.device)
        grad_input = grad @ torch.ops.fatwood.quantized_embedding(
            rows, *ctx.saved_tensors, ctx.shape, grad.dtype
        )
    if needed[4:] and needed[4]:
        grad_bias = grad.sum_to_size(ctx.shape[0])
    return grad_input, None, None, None, grad_bias
