"""Compiling the example back end, as it is or spoilt."""

import subprocess
from pathlib import Path

from fatwood._library import HEADERS

EXAMPLE = Path(__file__).parents[2] / "backends" / "example" / "example.c"


def build_example(folder, name="example", changes=()):
    text = EXAMPLE.read_text()
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new)
    source, library = folder / f"{name}.c", folder / f"lib{name}.so"
    source.write_text(text)
    flags = ["-O1", "-shared", "-fPIC", "-pthread", f"-I{HEADERS}", f"-I{Path(__file__).parent}"]
    subprocess.run(["cc", *flags, source, "-lm", "-o", library], check=True)
    return library


def build_fuller(folder, changes=()):
    """With the kernels of more_kernels.h, and an addcdiv that waits for its gate."""
    more = [
        ("// Memory. ", '#include "more_kernels.h"\n// Memory. '),
        ("    {.name = NULL},", "    MORE_KERNELS, {.name = NULL},"),
        ("{ return x[0] + x[3]", "{ while (!gate_is_open) {} return x[0] + x[3]"),
    ]
    return build_example(folder, "fuller", [*more, *changes])
