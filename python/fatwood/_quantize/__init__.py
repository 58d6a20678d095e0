"""fatwood.quantize. Importing this does not import PyTorch."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from fatwood._library import empty_cache

if TYPE_CHECKING:
    from torch.nn import Module

Model = TypeVar("Model", bound="Module")


def quantize(model: Model, bits: int = 8, exclude: str | Iterable[str] = ()) -> Model:
    """Round the weights of a model's linear layers to 8 or 4 bits, in place, and return the model.

    An embedding that is tied to such a layer goes with it. `exclude` names modules to leave, by
    any run of parts of their dotted names. A warning names the other linear layers that are left.
    """
    from fatwood._quantize.choice import choose
    from fatwood._quantize.layers import convert
    from fatwood._quantize.mapped import is_mapped, unmap

    chosen, left = choose(model, bits, [exclude] if isinstance(exclude, str) else list(exclude))
    if left:
        lines = (f"\n  {', '.join(names)}: {reason}" for reason, names in left.items())
        warnings.warn("fatwood.quantize leaves these layers:" + "".join(lines), stacklevel=2)
    was_mapped = any(is_mapped(layers[0].get_parameter("weight")) for layers, _ in chosen)
    for layers, own_bits in chosen:
        convert(layers, own_bits)
    if was_mapped:
        unmap(model)
    empty_cache()
    return model
