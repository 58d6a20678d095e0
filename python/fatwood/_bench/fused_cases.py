"""RMS norm, which PyTorch makes of six operators, forward and backward."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from fatwood._bench.inputs import BF16, F32, Case, Extent, label, rand


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight)


def gradient(*inputs: Tensor) -> Tensor:
    inputs = tuple(x.detach().requires_grad_() for x in inputs)
    result = norm(*inputs)
    return torch.autograd.grad(result, inputs, result)[0]


def fused(n: Extent) -> Iterator[Case]:
    for dtype in (F32, BF16):
        for name, rows, width in (("one token", 1, 576), ("heads", 4096, 64), ("rows", 512, 1024)):
            inputs = rand(n(rows), width, dtype=dtype), rand(width, dtype=dtype)
            yield f"rms_norm, {name} {label(dtype)}", norm, inputs
            yield f"rms_norm, {name} {label(dtype)}, both ways", gradient, inputs
