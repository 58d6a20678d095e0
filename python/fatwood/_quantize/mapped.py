"""A checkpoint that was loaded by mapping stays in memory for as long as any tensor lies in it."""

from collections.abc import Hashable

import torch
from torch import Tensor, nn

from fatwood._quantize.choice import identity


def is_mapped(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or not tensor.is_cpu:
        return False
    storage = tensor.untyped_storage()
    return not storage.resizable() and not storage.is_shared()


def unmap(model: nn.Module) -> None:
    """Move the tensors that are left to memory of their own. Tied ones stay tied."""
    copies: dict[Hashable, Tensor] = {}
    for tensor in filter(is_mapped, [*model.parameters(), *model.buffers()]):
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = copies.setdefault(identity(tensor), tensor.detach().clone())
