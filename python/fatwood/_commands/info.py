"""`fatwood info`: versions, tiers, and where things are."""

import torch

from fatwood._build import prebuilt_releases, ready_binding
from fatwood._cuda import CUDA_LIBRARY
from fatwood._library import (
    CMAKE_DIR,
    HEADERS,
    LIBRARY,
    PKGCONFIG_DIR,
    __version__,
    default_tier,
    operators,
    tiers,
)


def show_info() -> None:
    print(f"fatwood: {__version__}")
    print(f"PyTorch: {torch.__version__}")
    print(f"threads: {torch.get_num_threads()}")
    print(f"tier: {default_tier()} (available: {', '.join(reversed(tiers().values()))})")
    print(f"operators: {len(operators())} overloads")
    print(f"library: {LIBRARY}")
    print(f"headers: {HEADERS}")
    print(f"CMake files: {CMAKE_DIR}")
    print(f"pkg-config files: {PKGCONFIG_DIR}")
    print(f"CUDA back end: {CUDA_LIBRARY if CUDA_LIBRARY.exists() else 'built without nvcc'}")
    print(f"prebuilt for PyTorch: {', '.join(prebuilt_releases()) or 'none'}")
    print(f"binding: {ready_binding() or 'not built yet; `fatwood build` does it now'}")
