"""Compile a binding into the `fatwood` that Python finds, for a wheel of PyTorch's.

That PyTorch is only unpacked. Importing it would take several GB of NVIDIA's libraries.
"""

import argparse
import runpy
import tempfile
import zipfile
from pathlib import Path

from fatwood._build import PREBUILT, prebuilt_path
from fatwood._toolchain import TorchBuild, compile_binding, find_compiler

_NEEDED = ("torch/version.py", "torch/include/", "torch/lib/libtorch_cpu.so", "torch/lib/libc10.so")


def unpack(wheel: Path, into: Path) -> TorchBuild:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(into, [name for name in archive.namelist() if name.startswith(_NEEDED)])
    directory = into / "torch"
    facts = runpy.run_path(str(directory / "version.py"))
    # That ABI has its own namespace, which shows in the symbols.
    cxx11_abi = b"__cxx11" in (directory / "lib" / "libc10.so").read_bytes()
    return TorchBuild(
        directory, facts["__version__"], facts["git_version"], facts["debug"], cxx11_abi
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel
    PREBUILT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PREBUILT) as scratch:
        torch = unpack(wheel, Path(scratch))
        binary = Path(scratch) / "binding.so"
        compile_binding(find_compiler(), torch, binary)
        print(binary.replace(prebuilt_path(torch)).name)


if __name__ == "__main__":
    main()
