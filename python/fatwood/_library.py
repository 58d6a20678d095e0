"""The C library that ships in this package. Nothing here needs PyTorch."""

import ctypes
import itertools
from pathlib import Path

PACKAGE = Path(__file__).parent
HEADERS = PACKAGE / "include"
LIBRARY = PACKAGE / "lib" / "libfatwood.so"
CMAKE_DIR = LIBRARY.parent / "cmake" / "fatwood"
PKGCONFIG_DIR = LIBRARY.parent / "pkgconfig"


class _MemoryUsage(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ("in_use", "held", "peak"))


_c = ctypes.CDLL(str(LIBRARY))
for _name in (
    "version",
    "last_error",
    "tier_name",
    "dtype_name",
    "operator_name",
    "operator_schema",
):
    getattr(_c, f"fw_{_name}").restype = ctypes.c_char_p
_c.fw_operator_name.argtypes = _c.fw_operator_dtypes.argtypes = (ctypes.c_size_t,)
_c.fw_operator_schema.argtypes = (ctypes.c_size_t,)
_c.fw_tier_available.restype = ctypes.c_bool
_c.fw_memory_stats.restype = _MemoryUsage

__version__: str = _c.fw_version().decode()

# By their numbers in C: ATen's, and then fatwood's own.
OVERLOADS = tuple(
    name.decode() if b"::" in name else f"aten::{name.decode()}"
    for name in itertools.takewhile(bool, map(_c.fw_operator_name, itertools.count()))
)

# By their numbers in C.
TIERS = tuple(
    itertools.takewhile("unknown".__ne__, (_c.fw_tier_name(n).decode() for n in itertools.count()))
)


def is_shadowed() -> bool:
    """Return whether the library's soname leads to another copy, which was loaded earlier."""
    return ctypes.CDLL(LIBRARY.name)._handle != _c._handle


def operators() -> list[str]:
    """Return ATen's overloads that have a fatwood kernel, such as "aten::lerp_.Scalar"."""
    return [name for name in OVERLOADS if name.startswith("aten::")]


def own_schemas() -> list[str]:
    """Return the schemas of the operators in torch.ops.fatwood."""
    return [text.decode() for text in map(_c.fw_operator_schema, range(len(OVERLOADS))) if text]


def dtype_names() -> list[str]:
    """Return the dtypes by their numbers in C."""
    numbers = itertools.takewhile(_c.fw_dtype_size, itertools.count())
    return [_c.fw_dtype_name(number).decode() for number in numbers]


def dtypes(overload: str) -> list[str]:
    """Return the dtypes that an overload's main input may have."""
    bits = _c.fw_operator_dtypes(OVERLOADS.index(overload))
    return [name for number, name in enumerate(dtype_names()) if bits >> number & 1]


def tiers() -> dict[int, str]:
    """Return the tiers that this processor can run, by their number in C."""
    return {tier: name for tier, name in enumerate(TIERS) if _c.fw_tier_available(tier)}


def default_tier() -> str:
    """Return the tier that calls run on. Raises if FATWOOD_ISA asks for an impossible one."""
    tier = ctypes.c_int()
    if _c.fw_default_tier(ctypes.byref(tier)):
        raise RuntimeError(_c.fw_last_error().decode(errors="replace"))
    return tiers()[tier.value]


def empty_cache() -> None:
    """Return the pool's unused memory to the system."""
    _c.fw_empty_cache()


def memory_stats() -> dict[str, int]:
    """Return the pool's bytes: "in_use" by tensors, "held" from the system, and "peak" in use."""
    usage = _c.fw_memory_stats()
    return {"in_use": usage.in_use, "held": usage.held, "peak": usage.peak}
