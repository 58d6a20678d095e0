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
    command = ["cc", "-O1", "-shared", "-fPIC", "-pthread", f"-I{HEADERS}", source, "-o", library]
    subprocess.run(command, check=True)
    return library
