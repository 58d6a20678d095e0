"""torch.ops.fatwood, and the composite operators of ATen that are rerouted to it.

The operators are declared in C. Each module here gives some of them their meta kernels and their
autograd, and may take over an operator that PyTorch makes of others.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

from fatwood._library import own_schemas

Function = TypeVar("Function", bound=Callable[..., Any])

# Definitions and kernels last as long as it does.
_library: Any = torch.library.Library("fatwood", "FRAGMENT")  # type: ignore[no-untyped-call]
_taken_over: list[str] = []


class _ThreadState(threading.local):
    wants_stock = False


_thread = _ThreadState()


@functools.cache
def load() -> list[str]:
    """Define the operators and import every module. Return the overloads that they take over."""
    # PyTorch would undo the definitions at exit, while the binding can still call them.
    for reference in weakref.getweakrefs(_library):
        if isinstance(reference.__callback__, weakref.finalize):
            reference.__callback__.atexit = False
    for schema in own_schemas():
        # The second keeps a compiler from merging two calls that draw.
        draws = [torch.Tag.nondeterministic_seeded] if "Generator" in schema else []
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, *draws])
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _taken_over


def meta(name: str) -> Callable[[Function], Function]:
    """Register a function that makes empty results for torch.ops.fatwood.<name>."""

    def register(function: Function) -> Function:
        torch.library.register_fake(f"fatwood::{name}", function, lib=_library)
        return function

    return register


def autograd(name: str, save: Callable[..., None]) -> Callable[[Function], Function]:
    """Register backward(ctx, *grads). `save(ctx, inputs, output)` follows each recorded forward."""

    def register(backward: Function) -> Function:
        torch.library.register_autograd(
            f"fatwood::{name}", backward, setup_context=save, lib=_library
        )
        return backward

    return register


def serve(name: str, device: str, function: Callable[..., Any]) -> None:
    """Make a function the kernel of torch.ops.fatwood.<name> on a device."""
    torch.library.register_kernel(f"fatwood::{name}", device, function, lib=_library)


def twin_of(overload: str) -> str:
    """Return the operator through which the binding calls the function that takes this one over."""
    return "fatwood::_instead_of_" + overload.removeprefix("aten::").replace(".", "_")


def takes_over(name: str) -> Callable[[Function], Function]:
    """Under enable(), run a function in place of a composite overload, such as "lstm.input".

    It has the overload's parameters and defaults, and runs above autograd. It gets only plain
    tensors on the CPU, outside any mode, transform or autocast. PyTorch gets the call if the
    function returns NotImplemented, or if one of fatwood's own operators refuses its arguments.

    For an overload with sparse kernels, such as "mm", it replaces those, and runs below autograd.
    """

    def register(function: Function) -> Function:
        def kernel(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
            if _thread.wants_stock:
                return ()
            try:
                result = function(*args, **kwargs)
            except RuntimeError as error:
                if not str(error).startswith("fatwood::"):
                    raise
                return ()
            if result is NotImplemented:
                return ()
            return result if isinstance(result, tuple) else (result,)

        # After a graph break, torch.compile would take it and its callees for the program's own.
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(
            kernel.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )

        packet, _, overload = name.partition(".")
        schema = str(torch._C._get_schema(f"aten::{packet}", overload))
        parameters = schema[schema.index("(") : schema.rindex(" -> ")]
        _library.define(f"{twin_of(name)}{parameters} -> Tensor[]")
        _library.impl(twin_of(name), kernel, "CompositeImplicitAutograd")
        _taken_over.append(f"aten::{name}")
        return function

    return register


@contextmanager
def stock_composites() -> Iterator[None]:
    """Leave this thread's composite operators to PyTorch, as a double backward may need."""
    before, _thread.wants_stock = _thread.wants_stock, True
    try:
        yield
    finally:
        _thread.wants_stock = before
