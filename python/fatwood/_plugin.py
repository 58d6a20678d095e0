"""Switching fatwood on and off in PyTorch."""

import ctypes
import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack

from _fatwood_autoload import compared_side, log_for_compare

from fatwood._binding import binding, lock
from fatwood._cuda import cuda_overloads
from fatwood._library import default_tier, empty_cache, operators

# The overloads taken over, as indices into _candidates(). None while fatwood is off.
_Selection = tuple[int, ...] | None

_selections: dict[str, _Selection] = {"cpu": None, "cuda": None}


@functools.cache
def _candidates() -> list[str]:
    """Return all that can be taken over: operators(), and then the composite ones."""
    from fatwood._composites import load

    with lock:
        return [*operators(), *load()]


def _take_over(device: str, selection: tuple[int, ...]) -> bytes | None:
    """Enable just these. If that fails, enable none and return why."""
    from fatwood import _torchao
    from fatwood._composites import twin_of

    library, first_composite = binding(), len(operators())
    indices = [index for index in selection if index < first_composite]
    error: bytes | None = library.fatwood_take_over(
        device == "cuda", (ctypes.c_size_t * len(indices))(*indices), len(indices)
    )
    composites = _candidates()[first_composite:] if device == "cpu" else []
    for index, name in enumerate(composites, first_composite):
        error = error or library.fatwood_take_over_composite(
            name.encode(), twin_of(name).encode(), index in selection, False
        )
    if device == "cpu":
        _torchao.follow({_candidates()[index] for index in selection})
    if error and selection:
        _take_over(device, ())
    return error


def _switch_to(device: str, selection: _Selection) -> _Selection:
    """Put a selection in force, and return the one that it replaces."""
    with lock:
        before = _selections[device]
        # Enabling again takes over any operator whose kernel the program has withdrawn since.
        if selection is not None or before is not None:
            error = _take_over(device, selection or ())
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
    for index, overload in enumerate(_candidates()):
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
    default_tier()
    # Under FATWOOD=1 this import itself enables fatwood, which must be over before we do.
    import torch  # noqa: F401

    chosen = set(range(len(_candidates()))) if only is None else _matching(only, "only")
    chosen -= _matching(() if exclude is None else exclude, "exclude")
    if side == "cuda":
        chosen &= cuda_overloads()
    undo = ExitStack()
    # `fatwood compare` needs a run without fatwood, even of a program that asks for it.
    if compared_side() == "stock":
        binding()  # It defines torch.ops.fatwood.
    else:
        undo.callback(_switch_to, side, _switch_to(side, tuple(sorted(chosen))))
    log_for_compare("enabled")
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
