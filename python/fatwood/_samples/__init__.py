"""Random calls of any of fatwood's overloads."""

import re
from functools import partial
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood._library import operators
from fatwood._samples import (
    attention_recipes,
    fused_recipes,
    index_recipes,
    numeric_recipes,
    quantized_recipes,
    random_recipes,
    recipes,
    recurrent_recipes,
    spatial,
)
from fatwood._samples.accuracy import widen
from fatwood._samples.sampler import FLOATS, INTEGERS, LARGE_ELEMENTS, Sampler

Arguments = tuple[list[Any], dict[str, Any]]

# The first pattern that matches an operator counts.
_RECIPES: dict[str, Any] = {
    **fused_recipes.RECIPES,
    **attention_recipes.RECIPES,
    **index_recipes.RECIPES,
    **numeric_recipes.RECIPES,
    **quantized_recipes.RECIPES,
    **random_recipes.RECIPES,
    **recurrent_recipes.RECIPES,
    **recipes.RECIPES,
    **spatial.RECIPES,
}
# Stock ignores the strides of these operators' `out`, or does not resize it as usual.
_TIDY_OUT = (
    "^gelu$|softmax|nll_|log_sigmoid|batch_norm|^tri[lu]|entropy|_loss$|hardtanh$|nan_to|_foreach"
    "|conv|^take$|margin"
)
# Optimizers and quantizers take these in float32, whatever the dtype of their arrays.
_ALWAYS_FLOAT32 = {"state_steps", "lr", "grad_scale", "inv_scale", "found_inf", "scale"}


def operator_of(name: str) -> str:
    """Return "lerp" for "aten::lerp_.Scalar"."""
    return name.removeprefix("aten::").partition(".")[0].removesuffix("_")


def resolve(name: str) -> Any:
    space, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")


def has_samples(name: str) -> bool:
    if name.startswith("fatwood::"):
        return any(re.search(pattern, name) for pattern in fused_recipes.RECIPES)
    try:
        return name in operators() or torch.Tag.pointwise in resolve(name).tags
    except AttributeError:
        return False


def tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _functional_form(overload: Any) -> Any:
    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in form._schema.arguments if not a.is_out]

    def writes(form: Any) -> bool:
        return any(a.is_out for a in form._schema.arguments)

    forms = (getattr(overload.overloadpacket, name) for name in overload.overloadpacket.overloads())
    return next(f for f in forms if inputs(f) == inputs(overload) and not writes(f))


def _make_out(sampler: Sampler, like: Tensor) -> Tensor:
    if re.search(_TIDY_OUT, sampler.operator):
        return torch.empty_like(like)
    if sampler.chance(0.3):
        return torch.empty(sampler.random.choice([[0], [7, 1]]), dtype=like.dtype)
    return sampler.tensor(like.shape, like.dtype, written=True)


def _make_inputs(sampler: Sampler, schema: Any) -> Arguments:
    recipe = next((_RECIPES[key] for key in _RECIPES if re.search(key, sampler.operator)), None)
    given = recipe(sampler) if recipe else {}
    values = {
        a: given[a.name] if a.name in given else sampler.argument(a)
        for a in schema.arguments
        if not a.is_out or (a.name == "out" and "out" in given)
    }
    keywords = {a.name: value for a, value in values.items() if a.kwarg_only}
    return [value for a, value in values.items() if not a.kwarg_only], keywords


def make_arguments(
    name: str, seed: int, *, large: bool = False, elements: int = LARGE_ELEMENTS
) -> Arguments | None:
    """Return a call's arguments, or None if an out form has no result to model its `out` on.

    Some calls are invalid on purpose. Successive `large` ones take the dtypes in turn, and most
    have tensors of about `elements`.
    """
    overload = resolve(name)
    schema = overload._schema
    sampler = Sampler(
        Random(f"{overload} {seed}"), operator_of(name), schema.overload_name, large, elements
    )
    if large:
        dtypes = INTEGERS if re.search("bitwise|gcd", name) else FLOATS
        sampler.dtype = dtypes[seed % len(dtypes)]
    args, kwargs = _make_inputs(sampler, schema)
    outs = [a.name for a in schema.arguments if a.is_out]
    if set(outs) <= set(kwargs):
        return args, kwargs
    # Stock's reduces into `out` only what fits there.
    if name == "aten::binary_cross_entropy.out":
        args[-1] = 0
    copies, options = tree_map_only(Tensor, torch.clone, (args, kwargs))
    try:
        results = _functional_form(overload)(*copies, **options)
    except (RuntimeError, ValueError, IndexError, TypeError):
        return None
    results = results if isinstance(results, tuple) else (results,)
    if any(result is None for result in results):
        return None
    models = dict(zip(outs, results, strict=True))
    return args, kwargs | tree_map_only(Tensor, partial(_make_out, sampler), models)


def run_in_float64(name: str, arguments: Arguments) -> list[Tensor]:
    """Make a call on float64 copies. Return the tensors of its results, and then of the copies."""
    overload, (args, kwargs) = resolve(name), arguments

    def copy(parameter: str, value: object) -> object:
        keeps = parameter in _ALWAYS_FLOAT32 or "_amp_update" in name
        return tree_map_only(Tensor, torch.clone, value) if keeps else widen(value)

    args = [copy(a.name, value) for a, value in zip(overload._schema.arguments, args, strict=False)]
    kwargs = {key: copy(key, value) for key, value in kwargs.items()}
    # These have no float64 kernel.
    if "pack_mm" in name:
        return tensors_in((quantized_recipes.multiply_in_float64(*args), args))
    # It is the dtype of a quotient or a function of integers.
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return tensors_in((overload(*args, **kwargs), args, kwargs))
    finally:
        torch.set_default_dtype(default)
