"""Every overload but the spatial ones against stock, on random dtypes, layouts and values."""

import re
from functools import partial

import fatwood
import helpers
import pytest
from fatwood._samples import make_arguments, resolve, tensors_in, tolerances
from helpers import (
    OPERATORS,
    SPATIAL,
    assert_same_outcome,
    attempt_on_both,
    operator_of,
)

# Of each overload, unless pytest is given --all-samples.
SAMPLES, ALL_SAMPLES = 8, 100


def call(overload, pending):
    """Return all that the call makes or may change."""
    args, kwargs = pending.pop()
    tensors = tensors_in((overload(*args, **kwargs), args, kwargs))
    return tensors, [x._version for x in tensors]


@pytest.mark.parametrize("operator", sorted(OPERATORS - SPATIAL))
def test_behaves_as_stock(operator, pytestconfig):
    count = ALL_SAMPLES if pytestconfig.getoption("all_samples") else SAMPLES
    for name in fatwood.operators():
        if operator_of(name) != operator:
            continue
        helpers.under_test["only"] = name
        overload = resolve(name)
        pairs = [[make_arguments(name, seed) for _ in range(2)] for seed in range(count)]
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
