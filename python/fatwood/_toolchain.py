"""Compiling the binding for a PyTorch on disk, which need not be one that can be imported."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fatwood._library import HEADERS, LIBRARY, PACKAGE

_SOURCES = PACKAGE / "binding"
_FLAGS = (
    *("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-plt"),
    "-DAT_PER_OPERATOR_HEADERS",  # Without it, ATen's headers declare every operator, slowly.
)


class BuildError(RuntimeError):
    """The binding cannot be compiled or loaded. The message says what to do."""


@dataclass(frozen=True)
class TorchBuild:
    directory: Path
    version: str
    commit: str
    debug: bool
    cxx11_abi: bool
    distributed: bool = True

    @property
    def release(self) -> str:
        """The version without a label such as "+cpu"."""
        return self.version.partition("+")[0]

    @property
    def libraries(self) -> list[Path]:
        return [self.directory / "lib" / f"lib{name}.so" for name in ("torch_cpu", "c10")]

    @property
    def includes(self) -> list[Path]:
        """Where the headers are. conda-forge keeps them beside the real libraries."""
        return [self.directory / "include", self.libraries[0].resolve().parents[1] / "include"]


def imported_torch() -> TorchBuild:
    import torch

    return TorchBuild(
        Path(torch.__file__).parent,
        str(torch.__version__),
        torch.version.git_version,
        torch.version.debug,
        torch.compiled_with_cxx11_abi(),
        torch.distributed.is_available(),
    )


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:20]


def fingerprint(torch: TorchBuild) -> str:
    """Return a digest of all that goes into a binding, except the compiler.

    A commit fixes every header of PyTorch's that the binding reads but cmake_macros.h, which holds
    the options that change its C++ interface. CUDA and the choice of BLAS are not among them.
    """
    switches = (torch.debug, torch.cxx11_abi, torch.distributed)
    build = (torch.release, torch.commit, switches, platform.machine(), _FLAGS)
    options = (path / "torch/headeronly/macros/cmake_macros.h" for path in torch.includes)
    # The binding calls operators by name, so a new one's typed function is nothing to it.
    headers = (header for header in HEADERS.rglob("*.h") if header.name != "aten.h")
    files = [*[*filter(Path.exists, options)][:1], *sorted([*_SOURCES.rglob("*.*"), *headers])]
    return digest(repr(build).encode(), *(file.read_bytes() for file in files))


def find_compiler() -> list[str]:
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


def _run(command: Sequence[str | Path]) -> None:
    """Its threads must not import PyTorch, which under FATWOOD=1 is still being imported."""
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode:
        raise BuildError(
            f"{command[0]} failed to build fatwood's binding for this PyTorch. "
            f"It needs a C++20 compiler, such as g++ 11 or later.\n{run.stderr[-4000:]}"
        )


def compile_binding(compiler: list[str], torch: TorchBuild, output: Path) -> None:
    """It leaves object files beside the output."""
    start = [
        *compiler,
        *_FLAGS,
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}",
        f"-DFATWOOD_DISTRIBUTED={int(torch.distributed)}",
        *(f"-I{directory}" for directory in (HEADERS, *torch.includes)),
    ]
    objects = {source: output.parent / f"{source.stem}.o" for source in _SOURCES.glob("*.cpp")}
    with ThreadPoolExecutor() as compilers:
        list(
            compilers.map(
                lambda source: _run([*start, "-c", source, "-o", objects[source]]), objects
            )
        )
    # No search path is recorded: the libraries are loaded by the time that the binding is.
    _run([*compiler, "-shared", *sorted(objects.values()), LIBRARY, *torch.libraries, "-o", output])
