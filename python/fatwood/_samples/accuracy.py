"""How far each element of a result may be from that of the same call in float64."""

import math
import re
from collections.abc import Collection
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from fatwood._samples.sampler import PRODUCTS

Tree = TypeVar("Tree")

# The error of a kernel's arithmetic, in epsilons of float32, or of float64 for that dtype.
_ROUNDINGS = 16

# These add terms of either sign, so a result may be far smaller than its terms and their errors.
_CANCELLING = "|".join(
    [
        "sum$|mean$|_add$|embed|native_.*norm|log_softmax|softmax_backward|nll_loss",
        "lerp|addc|fused|logaddexp|logit$|sinc|gelu|(silu|mish|hardswish|tanh|elu)_backward",
        "linear|cubic|grid_|avg_pool|(pool|pad|nearest).*backward|col2im|attention",
        "put|scatter_reduce|unfold|bincount|trace|logsumexp|addr|cross$|dist_backward|ctc|margin",
        "weight_norm|range|linspace|polar|(swi|ge)glu|rotary|rms_norm_backward|unpermute",
        PRODUCTS,
    ]
)
# Those of them that divide each sum by its number of terms.
_AVERAGING = "mean$|norm$"


def is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def widen(tree: Tree) -> Tree:
    """Return a copy of some arguments in which every float tensor or dtype is float64."""

    def each(leaf: object) -> object:
        if isinstance(leaf, Tensor):
            copy = leaf.detach().to(_wide(leaf.dtype), copy=True)
            return copy.requires_grad_(leaf.requires_grad)
        return _wide(leaf) if isinstance(leaf, torch.dtype) else leaf

    wide: Tree = tree_map(each, tree)
    return wide


def _largest(x: Tensor) -> float:
    return x.detach().abs().nan_to_num(0, 0).max().item() if x.numel() and is_inexact(x) else 0


def _any_is(pattern: str, operators: Collection[str]) -> bool:
    return any(re.search(pattern, operator) for operator in operators)


def _grows_with_axes(operators: Collection[str], expected: Tensor, dtype: torch.dtype) -> bool:
    """Positions are rounded in float64, and a grid's gradient is a slope times an axis's length."""
    if _any_is("grid_.*backward", operators):
        return expected.shape[-1] == expected.dim() - 2
    return dtype is torch.float64 and _any_is("linear|cubic", operators)


def bounds(
    operators: Collection[str], inputs: list[Tensor], expected: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return how far each element of a result in `dtype` may be from `expected`.

    Halves are computed in float32, so only their last rounding has their own epsilon.
    """
    # Stock takes a sixth in float32 for every dtype.
    single = dtype.itemsize == 2 or "hardsigmoid_backward" in operators
    last, rest = torch.finfo(dtype), torch.finfo(torch.float32 if single else dtype)
    # The lengths of a list's other items say nothing of this one's terms.
    per_item = _any_is("fused|foreach_(?!norm)", operators)
    longest = 0 if per_item else max((x.numel() for x in inputs), default=0)
    # Both the roundings of many terms and a sum of either sign grow as a random walk.
    walk = math.sqrt(max(longest / max(expected.numel(), 1), 1))
    size, terms = expected.detach().abs(), 0.0
    if _any_is(_CANCELLING, operators):
        growth = 1 if all(re.search(_AVERAGING, operator) for operator in operators) else walk
        if _grows_with_axes(operators, expected, dtype):
            growth *= max((n for x in (*inputs, expected) for n in x.shape[2:]), default=1)
        # Logarithms of paths grow with the steps, and each step rounds them again.
        if _any_is("ctc_loss_backward", operators):
            growth *= len(inputs[0 if inputs[0].dim() > 1 else 1])
        terms = max(1, _largest(expected), *(growth * _largest(x) for x in inputs))
    arithmetic = _ROUNDINGS * (size + terms + rest.tiny) + walk * size
    return last.eps * (size + last.tiny) + rest.eps * arithmetic


def are_same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def assert_within(got: Tensor, expected: Tensor, bound: Tensor) -> None:
    near = ((widen(got) - expected).abs() <= bound) & expected.isfinite()
    wrong = ~(near | are_same(got, expected.to(got.dtype)))
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{int(wrong.sum())} of {got.numel()} elements of {got.dtype} are wrong. That at "
            f"{list(at)} is {got[at].item()}, not within {bound[at]:.2g} of {expected[at].item()}."
        )


def assert_accurate(
    operator: str, inputs: list[Tensor], got: Tensor, wanted: Tensor, exact: Tensor
) -> None:
    """Check one result against a trusted kernel's: `wanted` in its dtype, and `exact` in float64.

    Integers, infinities and NaNs may depend on the dtype, and so are those of `wanted`.
    """
    if not is_inexact(wanted) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        torch.testing.assert_close(got, wanted)
        return
    rounded = exact.to(got.dtype)
    # Most results are equal, and the bounds take far longer.
    if torch.equal(got, wanted) and torch.equal(got, rounded):
        return
    expected = exact.where(wanted.isfinite() & rounded.isfinite(), wanted)
    assert_within(got, expected, bounds([operator], inputs, expected, got.dtype))
