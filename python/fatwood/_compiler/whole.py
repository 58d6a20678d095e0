"""Keeping PyTorch's tracer from taking apart the operators that fatwood has kernels for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from fatwood._composites.attention import attend_with_dropout


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    own = {"mask" if name == "attn_mask" else name: value for name, value in kwargs.items()}
    tensors = [value for value in (*args, *own.values()) if isinstance(value, Tensor)]
    plain = all(
        x.device.type == "cpu" and not (x.is_nested or hasattr(x, "__tensor_flatten__"))
        for x in tensors
    )
    result = NotImplemented
    if plain and not (
        torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active()
    ):
        result = attend_with_dropout(*args, **own)
    return F.scaled_dot_product_attention(*args, **kwargs) if result is NotImplemented else result


@contextmanager
def keeping_operators_whole(module: fx.GraphModule) -> Iterator[None]:
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        if node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"):
            node.target = _attention
    module.recompile()
    yield
