"""Run PyTorch's CPU operators on fatwood's kernels: call `fatwood.enable()`.

Importing this package does not import PyTorch.
"""

from fatwood._binding import reset_stats, stats
from fatwood._device import register_device
from fatwood._export import export, load
from fatwood._generate import generate
from fatwood._library import __version__, empty_cache, memory_stats, operators
from fatwood._plugin import disable, enable
from fatwood._quantize import quantize

__all__ = [
    "__version__",
    "disable",
    "empty_cache",
    "enable",
    "export",
    "generate",
    "load",
    "memory_stats",
    "operators",
    "quantize",
    "register_device",
    "reset_stats",
    "stats",
]
