"""The parts of PyTorch's Python that go by a device's name, and know only their own devices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves
from torch.utils.dlpack import DLDeviceType
from wrapt import wrap_function_wrapper

from fatwood._device import NAME


def _dlpack_device(stock: Any, x: Tensor, args: Any, kwargs: Any) -> Any:
    return (DLDeviceType.kDLExtDev, x.device.index) if x.device.type == NAME else stock()


def _dlpack(stock: Any, x: Tensor, args: Any, kwargs: Any) -> Any:
    """The consumer has no way to name one of the device's streams, or to wait for one."""
    capsule = stock(*args, **kwargs)
    if x.device.type == NAME:
        torch.accelerator.current_stream(x.device).synchronize()
    return capsule


def _uses_device(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    values = tree_leaves([inputs, [node.meta.get("example_value") for node in module.graph.nodes]])
    return any(isinstance(x, Tensor) and x.device.type == NAME for x in values)


def _compile(stock: Any, inductor: Any, args: Any, kwargs: Any) -> Any:
    """Inductor generates kernels, which a back end's table has no way to take."""
    if not _uses_device(*args):
        return stock(*args, **kwargs)
    from fatwood._compiler import backend

    return backend(*args, options={"freezing": inductor.config.get("freezing")})


def install() -> None:
    wrap_function_wrapper(Tensor, "__dlpack_device__", _dlpack_device)
    wrap_function_wrapper(Tensor, "__dlpack__", _dlpack)
    wrap_function_wrapper(torch._TorchCompileInductorWrapper, "__call__", _compile)
    if torch.distributed.is_available():
        torch.distributed.Backend.backend_capability["gloo"].append(NAME)
        torch.distributed.Backend.default_device_backend_map[NAME] = "gloo"
