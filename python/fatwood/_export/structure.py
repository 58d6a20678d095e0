"""How Python nests a model's tensors, in a form that JSON can hold.

A structure is a tensor's number, or {"constant": value}, {"list": items}, {"tuple": items} or
{"dict": [[key, item], ...]}. Loading one makes no class that the file names.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Structure = int | dict[str, Any]


class Fields(dict[Any, Any]):
    """A dict that also stands for an object with attributes, such as a ModelOutput."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the model's result has no {name!r}, only {list(self)}")
        return self[name]


def describe(spec: Any, leaves: Iterator[Structure]) -> Structure:
    """Return the structure of one of PyTorch's TreeSpecs."""
    if spec.is_leaf():
        return next(leaves)
    items = [describe(child, leaves) for child in spec.children()]
    # A dataclass has the names of its fields, and then those of the fields that are None.
    match spec.context:
        case [[*keys], [*_]] | [*keys] if len(keys) == len(items) and all(
            isinstance(key, str | int) for key in keys
        ):
            return {"dict": list(zip(keys, items, strict=True))}
    return {"list" if spec.type is list else "tuple": items}


def _children(structure: dict[str, Any]) -> list[tuple[Any, Structure]]:
    ((kind, items),) = structure.items()
    return [] if kind == "constant" else list(items if kind == "dict" else enumerate(items))


def name_tensors(structure: Structure, name: str = "") -> Iterator[str]:
    """Give each tensor in turn a name such as "logits" or "states.0"."""
    if isinstance(structure, int):
        yield name
        return
    for key, child in _children(structure):
        own = str(key) if str(key).isprintable() else repr(key)
        yield from name_tensors(child, f"{name}.{own}" if name else own)


def assemble(structure: Structure, tensors: Sequence[Any]) -> Any:
    if isinstance(structure, int):
        return tensors[structure]
    if "constant" in structure:
        return structure["constant"]
    items = Fields((key, assemble(child, tensors)) for key, child in _children(structure))
    return (
        items if "dict" in structure else (list if "list" in structure else tuple)(items.values())
    )


def take_apart(structure: Structure, value: Any, name: str, tensors: list[Any]) -> None:
    """Put each tensor of an argument in its place. Raises if it differs in another way."""
    if isinstance(structure, int):
        tensors[structure] = value
        return
    if "constant" in structure:
        constant = structure["constant"]
        if type(value) is not type(constant) or value != constant:
            raise ValueError(
                f"the model was exported with {name}={constant!r}, which cannot change"
            )
        return
    children = dict(_children(structure))
    if isinstance(value, list | tuple):
        given: Mapping[Any, Any] = dict(enumerate(value))
    elif isinstance(value, Mapping):
        given = value
    else:
        fields = getattr(value, "__dict__", {})
        given = {key: item for key, item in fields.items() if item is not None}
    if given.keys() != children.keys():
        raise TypeError(f"`{name}` has the items {list(given)}, not {list(children)}")
    for key, child in children.items():
        take_apart(child, given[key], f"{name}.{key}", tensors)
