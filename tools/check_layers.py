"""Check that each folder includes only the layers below it, and that no files form a circle."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom. docs/architecture.md says what each is for.
LAYERS = ("base", "runtime", "simd", "loops", "engines", "program", "aten", "graph", "device")
# A back end sees the public headers, and the arithmetic that it must agree with.
OPEN_TO_BACK_ENDS = ("base", "simd")
# ATen's calls are declared in the public headers, so those are no way round the rule.
FIRST_TO_SEE = {"fatwood/call.h": "aten", "fatwood/ops.h": "aten", "fatwood/fatwood.h": "aten"}


def includes_of(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include "(.+)"', file.read_text(), re.MULTILINE)


def layer_of(header: str) -> str | None:
    folder = header.partition("/")[0]
    return folder if folder in LAYERS else FIRST_TO_SEE.get(header)


def sources(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix in {".c", ".h", ".cu"})


def faults(root: Path) -> Iterator[str]:
    # A source and its header count as one.
    uses: dict[str, set[str]] = {}
    for file in sources(root / "src"):
        name = file.relative_to(root / "src").as_posix()
        own, module = layer_of(name), name.rpartition(".")[0]
        if own is None:
            yield f"src/{name} is in no layer"
            continue
        for header in includes_of(file):
            if (layer := layer_of(header)) and LAYERS.index(layer) > LAYERS.index(own):
                yield f"src/{name} includes {header}, from a layer above it"
            uses.setdefault(module, set()).update({header.rpartition(".")[0]} - {module})
    for file in sources(root / "backends"):
        for header in includes_of(file):
            if (folder := header.partition("/")[0]) in LAYERS and folder not in OPEN_TO_BACK_ENDS:
                yield f"{file.relative_to(root)} includes {header}, which is private"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {', '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
