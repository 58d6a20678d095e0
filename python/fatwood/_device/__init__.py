"""Making torch.device("fatwood") exist."""

import os
import warnings
from pathlib import Path

from fatwood._binding import binding, lock, unplanned_kernels
from fatwood._library import default_tier

NAME = "fatwood"
# In the order of the binding's enum.
_FALLBACKS = ("allow", "warn", "error")

# The back end, once there is a device. None stands for the built-in one.
_registered: list[Path | None] = []


def _fallback_mode() -> int:
    mode = os.environ.get("FATWOOD_FALLBACK") or "allow"
    if mode not in _FALLBACKS:
        raise ValueError(f"FATWOOD_FALLBACK is {mode!r}, not allow, warn or error")
    return _FALLBACKS.index(mode)


def _warn_of_unused_kernels() -> None:
    """It is no error, since another release of PyTorch may have the operator."""
    import torch

    routed = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    for name in unplanned_kernels():
        if name.startswith("aten::") and name not in routed:
            warnings.warn(
                f"the back end's kernel for {name} will never be called: this PyTorch has no such "
                "overload, or makes it of others",
                stacklevel=4,
            )


def _send_rms_norm_whole() -> None:
    """PyTorch would call its parts, and so never reach a back end's fused kernel."""
    from fatwood._composites import twin_of

    name = "aten::rms_norm"
    if binding().fatwood_back_end_has(b"fatwood::rms_norm") and (
        error := binding().fatwood_take_over_composite(
            name.encode(), twin_of(name).encode(), True, True
        )
    ):
        raise RuntimeError(f"fatwood cannot take over {name}: {error.decode()}")


def _register(path: Path | None) -> None:
    import torch

    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise RuntimeError(
            f"the fatwood device cannot be registered: PyTorch has one slot for such a device, "
            f"and {owner!r} has taken it"
        )
    mode = _fallback_mode()
    default_tier()
    is_alone = not torch.cuda.device_count()
    if error := binding().fatwood_register_device(path and os.fsencode(path), mode, is_alone):
        raise RuntimeError(
            f"the fatwood device cannot be registered: {error.decode(errors='replace')}"
        )
    torch.utils.rename_privateuse1_backend(NAME)

    from fatwood._device import interop, module

    torch._register_device_module(NAME, module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    module._make_generators()
    interop.install()
    _send_rms_norm_whole()
    _warn_of_unused_kernels()


def register_device(backend: str | os.PathLike[str] | None = None) -> None:
    """Make torch.device("fatwood") exist, for the rest of the process.

    `backend` is the path of a back end's shared library. Without one, the device is host memory.
    """
    path = None if backend is None else Path(backend).resolve()
    # Under FATWOOD=1 this import enables fatwood, which takes the lock.
    import torch  # noqa: F401

    with lock:
        if not _registered:
            _register(path)
            _registered.append(path)
        elif _registered != [path]:
            raise RuntimeError(
                f"the fatwood device is already registered, with "
                f"{_registered[0] or 'the built-in back end'}, and PyTorch cannot replace a device"
            )
