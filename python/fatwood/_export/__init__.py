"""fatwood.export and fatwood.load. Importing this does not import PyTorch."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.nn import Module

    from fatwood._export.model import Model


def export(
    model: "Module",
    args: Any,
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Write a model's graph and weights to one file, for fatwood.load or fatwood/graph.h.

    `args`, `kwargs` and `dynamic_shapes` are as in torch.export.export. The file is written whole
    or not at all.
    """
    from fatwood._export.trace import trace
    from fatwood._export.translate import translate
    from fatwood._export.writer import write_model

    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot export to {os.fspath(path)}, which is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot export to {os.fspath(path)}, whose folder does not exist")
    with tempfile.TemporaryDirectory(prefix=".fatwood-", dir=target.parent) as scratch:
        draft = Path(scratch) / target.name
        write_model(translate(trace(model, args, dict(kwargs or {}), dynamic_shapes)), draft)
        load(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> "Model":
    """Return a function that runs an exported model. Nothing in the file is executed as code."""
    from fatwood._export.model import Model

    return Model(path)
