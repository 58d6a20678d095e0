"""Switching fatwood on and off in PyTorch."""

import ctypes
import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack

from fatwood._binding import binding, lock
from fatwood._cuda import cuda_overloads
from fatwood._library import default_tier, empty_cache, operators

# The overloads taken over, as indices into operators(). None while fatwood is off.
_Selection = tuple[int, ...] | None

_selections: dict[str, _Selection] = {"cpu": None, "cuda": None}


def _switch_to(device: str, selection: _Selection) -> _Selection:
    """Put a selection in force, and return the one that it replaces."""
    with lock:
        before = _selections[device]
        # Enabling again takes over any operator whose kernel the program has withdrawn since.
        if selection is not None or before is not None:
            indices = selection or ()
            error = binding().fatwood_take_over(
                device == "cuda", (ctypes.c_size_t * len(indices))(*indices), len(indices)
            )
            _selections[device] = None if error else selection
            binding().fatwood_use_pool(_selections["cpu"] is not None)
            if _selections["cpu"] is None:
                empty_cache()
            if error:
                raise RuntimeError(f"fatwood cannot be enabled: {error.decode(errors='replace')}")
        return before


@functools.cache
def _overloads_by_name() -> dict[str, set[int]]:
    """An operator's name stands for all its forms, and an overload's for itself."""
    table: dict[str, set[int]] = {}
    for index, overload in enumerate(operators()):
        operator = overload.partition(".")[0]
        for name in (overload, operator, operator.removesuffix("_")):
            table.setdefault(name, set()).add(index)
    return table


def _matching(names: str | Iterable[str], parameter: str) -> set[int]:
    """Return the overloads that the names stand for."""
    found: set[int] = set()
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise TypeError(f"{parameter}= takes operator names, not {name!r}")
        matches = _overloads_by_name().get("aten::" + name.removeprefix("aten::"))
        if not matches:
            raise ValueError(f"{parameter}= names {name!r}, which is not in fatwood.operators()")
        found |= matches
    return found


def enable(
    *,
    only: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    device: object = "cpu",
) -> AbstractContextManager[object]:
    """Take over PyTorch's CPU operators and tensor memory, for the whole process.

    `only` and `exclude` narrow the operators: "lerp" stands for all its forms, and
    "aten::lerp_.Scalar" for one. Leaving `with enable():` restores what was in force before.
    With `device="cuda"` it takes over CUDA's operators instead, and leaves the CPU as it is.
    """
    side = str(device)
    if side not in _selections:
        raise ValueError(f'device= takes "cpu" or "cuda", not {device!r}')
    chosen = set(range(len(operators()))) if only is None else _matching(only, "only")
    chosen -= _matching(() if exclude is None else exclude, "exclude")
    default_tier()
    # Under FATWOOD=1 this import itself enables fatwood, which must be over before we do.
    import torch  # noqa: F401

    if side == "cuda":
        chosen &= cuda_overloads()
    undo = ExitStack()
    undo.callback(_switch_to, side, _switch_to(side, tuple(sorted(chosen))))
    return undo


def disable() -> None:
    """Give the operators and tensor memory back to PyTorch. Existing tensors stay valid."""
    for device in _selections:
        _switch_to(device, None)


def remove_kernels(device: str = "cpu") -> None:
    """Take the kernels out of the dispatcher, so that a benchmark times stock with none in the way.

    No operator may be enabled, and no other thread may be calling one.
    """
    with lock:
        binding().fatwood_remove_kernels(device == "cuda")
