"""The parts of PyTorch's Python that go by a device's name, and know only their own devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves
from torch.utils.dlpack import DLDeviceType

from fatwood._device import NAME


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with a function whose first argument is the old one."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, method)


def _dlpack_device(stock: Any, x: Tensor) -> Any:
    return (DLDeviceType.kDLExtDev, x.device.index) if x.device.type == NAME else stock(x)


def _dlpack(stock: Any, x: Tensor, **options: Any) -> Any:
    """The consumer has no way to name one of the device's streams, or to wait for one."""
    capsule = stock(x, **options)
    if x.device.type == NAME:
        torch.accelerator.current_stream(x.device).synchronize()
    return capsule


def _uses_device(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    values = tree_leaves([inputs, [node.meta.get("example_value") for node in module.graph.nodes]])
    return any(isinstance(x, Tensor) and x.device.type == NAME for x in values)


def _compile(
    stock: Any, inductor: Any, module: fx.GraphModule, inputs: Sequence[Any], **rest: Any
) -> Any:
    """Inductor generates kernels, which a back end's table has no way to take."""
    if not _uses_device(module, inputs):
        return stock(inductor, module, inputs, **rest)
    from fatwood._compiler import backend

    return backend(module, inputs, options={"freezing": inductor.config.get("freezing")})


def install() -> None:
    _wrap(Tensor, "__dlpack_device__", _dlpack_device)
    _wrap(Tensor, "__dlpack__", _dlpack)
    _wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)
    if torch.distributed.is_available():
        torch.distributed.Backend.backend_capability["gloo"].append(NAME)
        torch.distributed.Backend.default_device_backend_map[NAME] = "gloo"
