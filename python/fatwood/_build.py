"""Compiling the binding for the installed PyTorch, and the cache that keeps it."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fatwood._library import HEADERS, LIBRARY, PACKAGE, is_shadowed
from fatwood._permissions import exposure

_SOURCES = PACKAGE / "binding"
_FLAGS = (
    *("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-plt"),
    "-DAT_PER_OPERATOR_HEADERS",  # Without it, ATen's headers declare every operator, slowly.
)
_OLDEST_TORCH = "2.10.0.dev0"
# The most that is allowed on what goes into the cache, whatever the umask.
_MODE = 0o755


class BuildError(RuntimeError):
    """The binding cannot be compiled or loaded. The message says what to do."""


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:20]


def _torch_directory() -> Path:
    import torch

    return Path(torch.__file__).parent


def _cache_entry() -> Path:
    """Return the directory for this PyTorch build and this version of the binding."""
    import torch

    root = os.environ.get("FATWOOD_CACHE_DIR") or (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fatwood"
    )
    # Sizes tell apart builds of one commit, such as PyPI's and conda-forge's.
    sizes = [
        (_torch_directory() / "lib" / f"lib{n}.so").stat().st_size for n in ("c10", "torch_cpu")
    ]
    release = (torch.__version__, torch.version.git_version)
    build = (release, sizes, platform.machine(), _FLAGS, LIBRARY.name)
    # The binding calls operators by name, so a new one's typed function is nothing to it.
    headers = (header for header in HEADERS.rglob("*.h") if header.name != "aten.h")
    files = sorted([*_SOURCES.rglob("*.*"), *headers])
    key = _digest(repr(build).encode(), *(file.read_bytes() for file in files))
    return (Path(root) / f"torch-{torch.__version__}-{key}").resolve()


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
    return f"binding-{_digest(binary.read_bytes())}.so"


def cached_binding() -> Path | None:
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


def _find_compiler() -> list[str]:
    named = os.environ.get("CXX")
    for command in [shlex.split(named)] if named else [["c++"], ["g++"], ["clang++"]]:
        if command and shutil.which(command[0]):
            return command
    problem = f"CXX names {named!r}, which was not found" if named else "there is none on PATH"
    raise BuildError(
        f"fatwood needs a C++ compiler once, to build its binding for this PyTorch, but {problem}. "
        "Install g++ (`apt install g++`, `dnf install gcc-c++` or `conda install cxx-compiler`), "
        "or set CXX to a C++20 compiler."
    )


def torch_includes() -> list[Path]:
    """Return where PyTorch's headers are. conda-forge keeps them beside the real libraries."""
    real_libraries = (_torch_directory() / "lib" / "libc10.so").resolve().parent
    return [_torch_directory() / "include", real_libraries.parent / "include"]


def _run(command: Sequence[str | Path]) -> None:
    """Its threads must not import PyTorch, which under FATWOOD=1 is still being imported."""
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode:
        raise BuildError(
            f"{command[0]} failed to build fatwood's binding for this PyTorch. "
            f"It needs a C++20 compiler, such as g++ 11 or later.\n{run.stderr[-4000:]}"
        )


def _compile(compiler: list[str], output: Path) -> None:
    import torch

    start = [
        *compiler,
        *_FLAGS,
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{directory}" for directory in (HEADERS, *torch_includes())),
    ]
    objects = {source: output.parent / f"{source.stem}.o" for source in _SOURCES.glob("*.cpp")}
    with ThreadPoolExecutor() as compilers:
        list(
            compilers.map(
                lambda source: _run([*start, "-c", source, "-o", objects[source]]), objects
            )
        )
    # No search path is recorded: the libraries are loaded by the time that the binding is.
    libraries = [
        LIBRARY,
        *(_torch_directory() / "lib" / f"lib{n}.so" for n in ("torch_cpu", "c10")),
    ]
    _run([*compiler, "-shared", *sorted(objects.values()), *libraries, "-o", output])


def _build_into(entry: Path) -> Path:
    import torch

    compiler = _find_compiler()
    print(
        f"fatwood: compiling the binding for PyTorch {torch.__version__} (once, under 30 s)",
        file=sys.stderr,
        flush=True,
    )
    for abandoned in entry.glob("building-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=entry) as scratch:
        binary = Path(scratch) / "binding.so"
        _compile(compiler, binary)
        binary.chmod(binary.stat().st_mode & _MODE)
        binary = binary.replace(entry / _name_for(binary))
    if error := _load_error(binary):
        raise BuildError(f"fatwood has built its binding, but cannot load it: {error}")
    return binary


def ensure_binding() -> Path:
    """Return the binding for the installed PyTorch, compiling it unless a cached one loads."""
    import torch

    if torch.__version__ < _OLDEST_TORCH:
        raise BuildError(f"fatwood needs PyTorch 2.10 or later, but this is {torch.__version__}.")
    if is_shadowed():
        raise BuildError(
            f"This process loaded another {LIBRARY.name} before {LIBRARY}, and the binding would "
            "call that one. Import fatwood first."
        )
    if (found := cached_binding()) and not _load_error(found):
        return found

    from filelock import FileLock

    entry = _cache_entry()
    try:
        for directory in (*reversed(entry.parents), entry):
            directory.mkdir(_MODE, exist_ok=True)
        # The system frees the lock of a process that dies, and a binding appears only by a rename.
        with FileLock(_trusted(entry) / "lock"):
            while (found := cached_binding()) and _load_error(found):
                found.unlink()
            return found or _build_into(entry)
    except OSError as error:
        raise BuildError(
            f"fatwood cannot build its binding in {entry}: {error}. "
            "Set FATWOOD_CACHE_DIR to a directory that you can write to."
        ) from error
