"""Keeping PyTorch's tracer from taking apart the operators that fatwood has kernels for."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

from fatwood._composites.attention import attend_with_dropout
from fatwood._library import operators

_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
_UPSAMPLINGS = [
    getattr(torch.ops.aten, name.removeprefix("aten::"))
    for name in operators()
    if "upsample" in name and "." not in name and "backward" not in name
]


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


def _upsample(overload: Any, x: Tensor, sizes: Any, *rest: Any) -> Any:
    """What the overload `vec` does in C++, where sizes cannot be symbolic."""
    *align_corners, scales = rest
    sizes = upsample_compute_output_size(x.shape, sizes, scales)  # type: ignore[no-untyped-call]
    return overload(x, sizes, *align_corners, *(scales or ()))


def whole_upsamplings() -> dict[Any, Any]:
    """Return a decomposition for each overload, or None for one that is to stay."""
    changes: dict[Any, Any] = {}
    for each in _UPSAMPLINGS:
        changes |= {each.default: None, each.vec: functools.partial(_upsample, each.default)}
    return changes


@contextmanager
def _kernels_replaced(changes: dict[Any, Any]) -> Iterator[None]:
    """PyTorch decomposes these in kernels of its Python dispatcher, which only tracing uses."""
    before = {overload: dict(overload.py_kernels) for overload in changes}
    try:
        for overload, kernel in changes.items():
            for key in _KEYS:
                if overload.py_kernels.pop(key, None) and kernel:
                    overload.py_kernels[key] = kernel
            overload._dispatch_cache.clear()
        yield
    finally:
        for overload, kernels in before.items():
            overload.py_kernels.update(kernels)
            overload._dispatch_cache.clear()


def _has_symbolic_gradients(module: fx.GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in module.graph.nodes)
    return any(
        isinstance(x, Tensor) and x.requires_grad and x._has_symbolic_sizes_strides for x in values
    )


@contextmanager
def keeping_operators_whole(module: fx.GraphModule) -> Iterator[None]:
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        if node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"):
            node.target = _attention
    module.recompile()
    # The backwards of most upsamplings cannot be traced with symbolic sizes.
    with _kernels_replaced({} if _has_symbolic_gradients(module) else whole_upsamplings()):
        yield
