"""The compiled binding, once it is loaded, and the counts that it keeps."""

import ctypes
import os
import threading

from fatwood._library import operators, tiers

# Held for any change to PyTorch's dispatcher.
lock = threading.RLock()
_loaded: ctypes.CDLL | None = None

os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_SIZES, _COUNTS = ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_uint64)
_SIGNATURES = {
    "take_over": (ctypes.c_char_p, _SIZES, ctypes.c_size_t),
    "use_pool": (None, ctypes.c_bool),
    "calls": (ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int),
    "next_called": (ctypes.c_size_t, ctypes.c_size_t),
    "register_device": (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int),
    "back_end_name": (ctypes.c_char_p,),
    "back_end_has": (ctypes.c_bool, ctypes.c_char_p),
    "set_default_generator": (None, ctypes.c_void_p),
    "next_routed": (ctypes.c_char_p, _SIZES, _COUNTS),
}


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
            _loaded = library
        return _loaded


def back_end_name() -> str | None:
    """Return the name of the back end that is loaded, if one is."""
    name: bytes | None = _loaded.fatwood_back_end_name() if _loaded else None
    return name.decode(errors="replace") if name else None


def stats() -> dict[str, dict[str, int]]:
    """Return the calls per overload and tier, such as {"aten::lerp.Scalar": {"avx2": 10}}."""
    if not _loaded:
        return {}
    names = {**tiers(), 0: "torch"}
    counts, overloads = {}, operators()
    index = _loaded.fatwood_next_called(0)
    while index < len(overloads):
        counts[overloads[index]] = {
            name: n for tier, name in names.items() if (n := _loaded.fatwood_calls(index, tier))
        }
        index = _loaded.fatwood_next_called(index + 1)
    place, calls = ctypes.c_size_t(), (ctypes.c_uint64 * 2)()
    while routed := _loaded.fatwood_next_routed(place, calls):
        own = counts.setdefault(routed.decode(), {})
        for tier, n in zip((back_end_name(), "torch"), calls, strict=True):
            if tier and n:
                own[tier] = own.get(tier, 0) + n
    return counts


def reset_stats() -> None:
    """Set every count in stats() to zero."""
    if _loaded:
        _loaded.fatwood_reset_calls()
        _loaded.fatwood_reset_routed()
