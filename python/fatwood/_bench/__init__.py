"""The cases and the clock of `fatwood bench`."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

# A family is a function in that module. Its argument maps each extent, for other sizes.
FAMILIES = {
    **dict.fromkeys(("calls", "first", "layouts", "resampling"), "cases"),
    **dict.fromkeys(("interpolation", "grids"), "resample_cases"),
    **dict.fromkeys(("pooling", "rearranging"), "window_cases"),
    **dict.fromkeys(
        ("small", "pointwise", "copies", "reductions", "norms", "optimizers"), "everyday_cases"
    ),
    **{name: f"{name}_cases" for name in ("matmul", "quantized", "convolution")},
    **{name: f"{name}_cases" for name in ("attention", "recurrent", "random", "fused", "others")},
    **dict.fromkeys(("indexing", "masks", "sorting"), "index_cases"),
}


def cases_of(family: str, stretch: float) -> Iterator[Any]:
    make = getattr(import_module(f"{__name__}.{FAMILIES[family]}"), family)
    yield from make(lambda extent: max(round(extent * stretch), 1))
