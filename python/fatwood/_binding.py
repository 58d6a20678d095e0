"""The compiled binding, once it is loaded, and the counts that it keeps."""

import atexit
import ctypes
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import _fatwood_autoload

from fatwood._library import OVERLOADS, TIERS

# Held for any change to PyTorch's dispatcher.
lock = threading.RLock()
_loaded: ctypes.CDLL | None = None

# What a command is watching for. The order is that of the binding's enum.
_WATCHES = (None, "profile", "check")
_watched: str | None = None
_skipped_seconds = 0.0  # Of a profile.

os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Linux's flag for a process that has forked and not executed a program since.
_PF_FORKNOEXEC = 0x40

_SIZES, _COUNTS = ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_uint64)
_NodeRow = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64)
_SIGNATURES = {
    "open_cuda": (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_void_p] * 2),
    "cuda_has": (ctypes.c_bool, ctypes.c_char_p),
    "take_over": (ctypes.c_char_p, ctypes.c_bool, _SIZES, ctypes.c_size_t),
    "take_over_composite": (ctypes.c_char_p, *[ctypes.c_char_p] * 2, *[ctypes.c_bool] * 2),
    "adopt_graph": (ctypes.c_void_p, ctypes.c_void_p),
    "destroy_graph": (None, ctypes.c_void_p),
    "forget_weights": (None, ctypes.c_void_p, ctypes.c_void_p),
    "compare": (ctypes.c_bool, ctypes.c_bool),
    "restart_profile": (None, ctypes.c_double),
    "bind_own": (ctypes.c_char_p,),
    "remove_kernels": (None, ctypes.c_bool),
    "watch_forks": (None, ctypes.c_bool),
    "use_pool": (None, ctypes.c_bool),
    "next_called": (ctypes.c_size_t, ctypes.c_bool, ctypes.c_size_t, _COUNTS),
    "register_device": (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_bool),
    "unplanned_kernel": (ctypes.c_char_p, ctypes.c_size_t),
    "back_end_name": (ctypes.c_char_p,),
    "back_end_has": (ctypes.c_bool, ctypes.c_char_p),
    "set_default_generator": (None, ctypes.c_void_p),
    "next_routed": (ctypes.c_char_p, _SIZES, _COUNTS),
}


def _inherited_torch() -> bool:
    """Return whether this process may have been forked from one that had imported PyTorch."""
    if _fatwood_autoload.importer:
        return _fatwood_autoload.importer != os.getpid()
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    return bool(flags & _PF_FORKNOEXEC)


def _log_own_calls() -> None:
    """The compiler, the device and torch.ops.fatwood work without enable()."""
    if any(tier != "torch" for tiers in stats().values() for tier in tiers):
        _fatwood_autoload.log_for_compare("ran")


def binding() -> ctypes.CDLL:
    """Return the binding, compiling and loading it first if need be."""
    global _loaded  # noqa: PLW0603
    with lock:
        if not _loaded:
            from fatwood._build import ensure_binding

            # PyDLL keeps the GIL, so that no Python thread starts a call while kernels are swapped.
            library = ctypes.PyDLL(str(ensure_binding()))
            for name, (result, *arguments) in _SIGNATURES.items():
                function = getattr(library, f"fatwood_{name}")
                function.restype, function.argtypes = result, arguments
            library.fatwood_watch(_WATCHES.index(_watched))
            library.fatwood_watch_forks(_inherited_torch())

            from fatwood._composites import load

            load()
            if error := library.fatwood_bind_own():
                raise RuntimeError(f"fatwood cannot define its operators: {error.decode()}")
            library.fatwood_restart_profile(_skipped_seconds)
            if _fatwood_autoload.compared_side() == "stock":
                atexit.register(_log_own_calls)
            _loaded = library
        return _loaded


def loaded() -> ctypes.CDLL | None:
    return _loaded


def watch(kind: str | None, skipped_seconds: float = 0) -> str | None:
    """Start watching calls, before fatwood is enabled, or stop. Return what was watched."""
    global _watched, _skipped_seconds
    before, _watched, _skipped_seconds = _watched, kind, skipped_seconds
    if _loaded:
        _loaded.fatwood_watch(_WATCHES.index(kind))
    return before


def watched() -> str | None:
    return _watched


def back_end_name() -> str | None:
    """Return the name of the back end that is loaded, if one is."""
    name: bytes | None = _loaded.fatwood_back_end_name() if _loaded else None
    return name.decode(errors="replace") if name else None


def unplanned_kernels() -> list[str]:
    """Return the overloads of the back end's kernels whose calls the core cannot plan."""
    names: list[str] = []
    while name := binding().fatwood_unplanned_kernel(len(names)):
        names.append(name.decode(errors="replace"))
    return names


def _counts(library: ctypes.CDLL) -> Iterator[tuple[str, str | None, int]]:
    overloads, calls = OVERLOADS, (ctypes.c_uint64 * len(TIERS))()
    for on_cuda in (False, True):
        index = -1
        while (index := library.fatwood_next_called(on_cuda, index + 1, calls)) < len(overloads):
            for tier, n in zip(TIERS[1:], calls[1:], strict=True):
                yield overloads[index], "cuda" if on_cuda else tier, n
            yield overloads[index], "torch", calls[0]
    nodes: list[tuple[str, str, int]] = []
    library.fatwood_report_nodes(
        _NodeRow(
            lambda name, tier, n: nodes.append((name.decode(errors="replace"), tier.decode(), n))
        )
    )
    yield from nodes
    place = ctypes.c_size_t()
    while routed := library.fatwood_next_routed(place, calls):
        yield routed.decode(), back_end_name(), calls[0]
        yield routed.decode(), "torch", calls[1]


def stats() -> dict[str, dict[str, int]]:
    """Return the calls per overload and tier, such as {"aten::lerp.Scalar": {"avx2": 10}}."""
    counts: dict[str, dict[str, int]] = {}
    for overload, tier, n in _counts(_loaded) if _loaded else ():
        if tier and n:
            own = counts.setdefault(overload, {})
            own[tier] = own.get(tier, 0) + n
    return counts


def reset_stats() -> None:
    """Set every count in stats() to zero. Under `fatwood profile`, start that afresh too."""
    if _loaded:
        _loaded.fatwood_restart_profile(0)
        _loaded.fatwood_reset_calls()
        _loaded.fatwood_reset_routed()
