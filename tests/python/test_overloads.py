"""Every overload but the spatial ones against stock, on random dtypes, layouts and values."""

import random
import re
from functools import partial

import fatwood
import helpers
import pytest
import torch
from helpers import (
    OPERATORS,
    SPATIAL,
    assert_same_outcome,
    aten,
    attempt,
    attempt_on_both,
    operator_of,
)
from samples import PRODUCTS, Sampler, make_arguments
from torch.utils._pytree import tree_leaves, tree_map_only

# Of each overload, unless pytest is given --all-samples.
SAMPLES, ALL_SAMPLES = 8, 100

# Stock ignores the strides of these operators' `out`, or does not resize it as usual.
TIDY_OUT = (
    "^gelu$|softmax|nll_|log_sigmoid|batch_norm|^tri[lu]|entropy|_loss$|hardtanh$|nan_to|_foreach"
    "|conv"
)


def resolve(overload):
    name, _, suffix = overload.removeprefix("aten::").partition(".")
    return getattr(getattr(aten, name), suffix or "default")


def functional_form(overload):
    def inputs(schema):
        return [(a.name, str(a.type)) for a in schema.arguments if not a.is_out]

    packet = overload.overloadpacket
    forms = (getattr(packet, name) for name in packet.overloads())
    return next(
        f
        for f in forms
        if inputs(f._schema) == inputs(overload._schema) and not f._schema.is_mutable
    )


def make_out(sampler, like):
    if re.search(TIDY_OUT, sampler.operator):
        return torch.empty_like(like)
    if sampler.chance(0.3):
        return torch.empty(sampler.random.choice([[0], [7, 1]]), dtype=like.dtype)
    return sampler.tensor(like.shape, like.dtype, written=True)


def prepare(overload, operator, seed):
    """Return a call's arguments, or None if an out form has no result to model its `out` on."""
    sampler = Sampler(random.Random(f"{overload} {seed}"), operator)
    args, kwargs = make_arguments(sampler, overload._schema)
    names = [a.name for a in overload._schema.arguments if a.is_out]
    # Stock's reduces into `out` only what fits there.
    if overload is aten.binary_cross_entropy.out:
        args[-1] = 0
    if names:
        copies, options = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        results = attempt(lambda: functional_form(overload)(*copies, **options)).value
        results = results if isinstance(results, tuple) else (results,)
        if any(result is None for result in results):
            return None
        kwargs |= tree_map_only(
            torch.Tensor, partial(make_out, sampler), dict(zip(names, results, strict=True))
        )
    return args, kwargs


def call(overload, pending):
    """Return all that the call makes or may change."""
    args, kwargs = pending.pop()
    tensors = [
        x for x in tree_leaves((overload(*args, **kwargs), args, kwargs)) if torch.is_tensor(x)
    ]
    return tensors, [x._version for x in tensors]


def tolerances(operator, tensors):
    """Stock rounds after each step in halves, and its sums have errors of their own."""
    eps = max((torch.finfo(x.dtype).eps for x in tensors if x.is_floating_point()), default=0)
    sums = re.search(f"norm|sum|mean|softmax|loss|scatter|_add$|embed|{PRODUCTS}", operator)
    scale = max(
        (x.double().nan_to_num(0, 0, 0).abs().max().item() for x in tensors if sums and x.numel()),
        default=0,
    )
    relative = eps * (8 if eps > 1e-4 else 100)
    # It takes a sixth in float32 for every dtype.
    relative = max(relative, 1e-7) if operator == "hardsigmoid_backward" else relative
    return {"rtol": relative, "atol": relative * (1 + 4 * scale)}


@pytest.mark.parametrize("operator", sorted(OPERATORS - SPATIAL))
def test_behaves_as_stock(operator, pytestconfig):
    count = ALL_SAMPLES if pytestconfig.getoption("all_samples") else SAMPLES
    for name in fatwood.operators():
        if operator_of(name) != operator:
            continue
        helpers.under_test["only"] = name
        overload = resolve(name)
        pairs = [[prepare(overload, operator, seed) for _ in range(2)] for seed in range(count)]
        outcomes = attempt_on_both([partial(call, overload, pair) for pair in pairs if pair[0]])
        for stock, ours in outcomes:
            if operator == "_foreach_copy" and not ours.error:
                # Stock's functional form keeps the gaps of `self`.
                for outcome in (stock, ours):
                    outcome.value[0][:] = [x.flatten().clone() for x in outcome.value[0]]
            assert_same_outcome(
                ours, stock, **tolerances(operator, stock.value[0] if stock.value else [])
            )
        ran = [set(ours.calls[name]) != {"torch"} for _, ours in outcomes if not ours.error]
        # PyTorch warns that this one is deprecated, and so gets every call.
        assert any(ran) or len(ran) < 4 or re.search(r"scatter_?\.reduce", name), name
