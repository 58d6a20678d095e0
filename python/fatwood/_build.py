"""Finding a binding for the installed PyTorch: in the package, in the cache, or by compiling it."""

import ctypes
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fatwood._library import LIBRARY, PACKAGE, is_shadowed
from fatwood._permissions import exposure
from fatwood._toolchain import (
    BuildError,
    TorchBuild,
    compile_binding,
    digest,
    find_compiler,
    fingerprint,
    imported_torch,
)

# `make wheel` fills it. A package that was built from source has none.
PREBUILT = PACKAGE / "prebuilt"
_OLDEST_TORCH = "2.10.0.dev0"
# The most that is allowed on what goes into the cache, whatever the umask.
_MODE = 0o755


def prebuilt_path(torch: TorchBuild) -> Path:
    """Return where the package has the binding for that PyTorch, if it has one."""
    return PREBUILT / f"torch-{torch.release}-{fingerprint(torch)}.so"


def prebuilt_releases() -> list[str]:
    return sorted(path.name.split("-")[1] for path in PREBUILT.glob("torch-*.so"))


def _cache_entry() -> Path:
    """Return the directory for this PyTorch build and this version of the binding."""
    torch = imported_torch()
    root = os.environ.get("FATWOOD_CACHE_DIR") or (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fatwood"
    )
    # Sizes tell apart builds of one commit, such as PyPI's and conda-forge's, whose environments
    # may have different compilers and C++ libraries.
    sizes = [library.stat().st_size for library in torch.libraries]
    key = digest(repr((fingerprint(torch), sizes)).encode())
    return (Path(root) / f"torch-{torch.version}-{key}").resolve()


def _trusted(path: Path) -> Path:
    """Return the path without its links. Raises if another user could put code there."""
    path = path.resolve()
    if cause := exposure(path):
        raise BuildError(
            f"fatwood will not load a binding from its cache, since {cause}. "
            "Change that, or set FATWOOD_CACHE_DIR to a directory that only you can write to."
        )
    return path


def _name_for(binary: Path) -> str:
    return f"binding-{digest(binary.read_bytes())}.so"


def _cached_binding() -> Path | None:
    """Return the compiled binding, if the cache has it whole. Its name is its checksum."""
    entry = _cache_entry()
    libraries = map(_trusted, _trusted(entry).glob("*.so")) if entry.is_dir() else ()
    return next((so for so in libraries if so.name == _name_for(so)), None)


def _load_error(binary: Path) -> OSError | AttributeError | None:
    try:
        ctypes.PyDLL(str(binary))["fatwood_take_over"]
    except (OSError, AttributeError) as error:
        return error
    return None


def ready_binding() -> Path | None:
    """Return a binding that needs no compiler and loads. With a prebuilt one, no cache is read."""
    # Loading resolves every symbol, and so fails with a PyTorch that lacks one.
    if not _load_error(prebuilt := prebuilt_path(imported_torch())):
        return prebuilt
    return found if (found := _cached_binding()) and not _load_error(found) else None


def _compiler_for(torch: TorchBuild) -> list[str]:
    try:
        return find_compiler()
    except BuildError as error:
        if (prebuilt := prebuilt_path(torch)).exists():
            raise BuildError(
                f"{error} The prebuilt one does not load: {_load_error(prebuilt)}"
            ) from None
        if releases := " or ".join(prebuilt_releases()):
            raise BuildError(f"{error} PyTorch {releases} from PyPI needs no compiler.") from None
        raise


def _build_into(entry: Path) -> Path:
    torch = imported_torch()
    compiler = _compiler_for(torch)
    print(
        f"fatwood: compiling the binding for PyTorch {torch.version} (once, about 30 s)",
        file=sys.stderr,
        flush=True,
    )
    for abandoned in entry.glob("building-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=entry) as scratch:
        binary = Path(scratch) / "binding.so"
        compile_binding(compiler, torch, binary)
        binary.chmod(binary.stat().st_mode & _MODE)
        binary = binary.replace(entry / _name_for(binary))
    if error := _load_error(binary):
        raise BuildError(f"fatwood has built its binding, but cannot load it: {error}")
    return binary


def ensure_binding() -> Path:
    """Return the binding for the installed PyTorch, compiling it unless there is one that loads."""
    import torch

    if torch.__version__ < _OLDEST_TORCH:
        raise BuildError(f"fatwood needs PyTorch 2.10 or later, but this is {torch.__version__}.")
    if is_shadowed():
        raise BuildError(
            f"This process loaded another {LIBRARY.name} before {LIBRARY}, and the binding would "
            "call that one. Import fatwood first."
        )
    if found := ready_binding():
        return found

    from filelock import FileLock

    entry = _cache_entry()
    try:
        for directory in (*reversed(entry.parents), entry):
            directory.mkdir(_MODE, exist_ok=True)
        # The system frees the lock of a process that dies, and a binding appears only by a rename.
        with FileLock(_trusted(entry) / "lock"):
            while (found := _cached_binding()) and _load_error(found):
                found.unlink()
            return found or _build_into(entry)
    except OSError as error:
        raise BuildError(
            f"fatwood cannot build its binding in {entry}: {error}. "
            "Set FATWOOD_CACHE_DIR to a directory that you can write to."
        ) from error
