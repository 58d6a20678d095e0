"""Opening the CUDA back end, for enable(device="cuda")."""

import ctypes
import functools
import os
from pathlib import Path

from fatwood._binding import binding
from fatwood._library import LIBRARY, operators

CUDA_LIBRARY = LIBRARY.with_name("libfatwood_cuda.so")


def open_cuda(library: Path, device: str, get_stream: ctypes.c_void_p | None) -> frozenset[int]:
    """Have a back end serve a device. Return its overloads, as indices into operators()."""
    # As on the CPU, naming a tier keeps the calls on which PyTorch is faster.
    rule = (
        None if os.environ.get("FATWOOD_ISA") else ctypes.CDLL(str(library)).fatwood_torch_is_faster
    )
    path = os.fsencode(library)
    if error := binding().fatwood_open_cuda(path, device.encode(), get_stream, rule):
        raise RuntimeError(f"fatwood cannot be enabled on CUDA: {error.decode(errors='replace')}")
    from fatwood._composites import fused, serve

    serve("moe_token_permute", device, fused.permute_by_parts)
    has = binding().fatwood_cuda_has
    return frozenset(index for index, name in enumerate(operators()) if has(name.encode()))


@functools.cache
def cuda_overloads() -> frozenset[int]:
    import torch

    problem = None
    if not torch.version.cuda:
        problem = f"PyTorch {torch.__version__} was built without CUDA"
    elif not torch.cuda.is_available():
        problem = "PyTorch finds no NVIDIA GPU, or no driver for one"
    elif not CUDA_LIBRARY.exists():
        problem = "it was built without nvcc. Put nvcc 12 or later on PATH, and install it again"
    if problem:
        raise RuntimeError(f"fatwood cannot be enabled on CUDA: {problem}")
    runtime = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cuda.so"))
    get_stream = ctypes.cast(runtime.aoti_torch_get_current_cuda_stream, ctypes.c_void_p)
    return open_cuda(CUDA_LIBRARY, "cuda", get_stream)
