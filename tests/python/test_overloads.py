"""Every overload but the spatial ones against stock, on random dtypes, layouts and values."""

import itertools
import re
from functools import partial

import fatwood
import helpers
import pytest
import torch
from fatwood._samples import make_arguments, resolve, run_in_float64, tensors_in
from fatwood._samples.accuracy import assert_accurate
from helpers import (
    FLOATS,
    FORCED_TIER,
    NOT_ON_STOCKS_CPU,
    OPERATORS,
    RANDOM,
    SPATIAL,
    assert_same_but_for_floats,
    assert_same_outcome,
    attempt_on_both,
    operator_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The calls of each overload that fatwood must run, without and with --all-samples.
SAMPLES, ALL_SAMPLES = 8, 100
# Many samples are invalid or empty, or go to PyTorch: most of those of a bitwise operator.
MOST_TRIES = 20
# PyTorch warns that these are deprecated, and so gets every call.
DEPRECATED = r"scatter_?\.reduce|_aminmax"
COMPARED = sorted(name for name in OPERATORS - SPATIAL if not re.search(NOT_ON_STOCKS_CPU, name))


@pytest.fixture(autouse=True)
def _without_onednn():
    """Which calls stock gives to oneDNN, with other errors and NaNs, depends on the processor."""
    with torch.backends.mkldnn.flags(enabled=False):
        yield


def call(overload, pending):
    """Return all that the call makes or may change."""
    args, kwargs = pending.pop()
    torch.default_generator.manual_seed(0)
    tensors = tensors_in((overload(*args, **kwargs), args, kwargs))
    return tensors, [x._version for x in tensors]


def check_call(name, seed, large=False):
    """Return whether fatwood's kernel computed something."""
    arguments = make_arguments(name, seed, large=large)
    if not arguments:
        return False
    operator = operator_of(name)
    copies = [make_arguments(name, seed, large=large) for _ in range(2)]
    helpers.under_test["only"] = name
    [(stock, ours)] = attempt_on_both([partial(call, resolve(name), copies)])
    if operator == "_foreach_copy" and not ours.error:
        # Stock's functional form keeps the gaps of `self`.
        for outcome in (stock, ours):
            outcome.value[0][:] = [x.flatten().clone().view(x.shape) for x in outcome.value[0]]
    if ours.error or "torch" in ours.calls[name]:
        assert_same_outcome(ours, stock)
        return False
    # In float64 they draw other words. test_random.py has the tighter bounds.
    if operator in RANDOM:
        assert_same_outcome(ours, stock)
        return ours.value[0][0].numel() > 0
    assert_same_but_for_floats(ours, stock)
    exact = run_in_float64(name, arguments)
    for result in zip(ours.value[0], stock.value[0], exact, strict=True):
        assert_accurate(operator, tensors_in(arguments), *result)
    return ours.value[0][0].numel() > 0


def overloads_of(operator):
    return [name for name in fatwood.operators() if operator_of(name) == operator]


@pytest.mark.parametrize("operator", COMPARED)
def test_behaves_as_stock(operator, pytestconfig):
    count = ALL_SAMPLES if pytestconfig.getoption("all_samples") else SAMPLES
    for name in overloads_of(operator):
        if re.search(DEPRECATED, name):
            assert not any(check_call(name, seed) for seed in range(count))
            continue
        runs = filter(partial(check_call, name), range(MOST_TRIES * count))
        assert len(list(itertools.islice(runs, count))) == count, f"{name} hardly ever ran"


@pytest.mark.parametrize("operator", [name for name in COMPARED if not re.search(DEPRECATED, name)])
def test_large_calls_behave_as_stock(operator):
    """Each overload gets one, and each dtype at least one."""
    names = [name for name in overloads_of(operator) if not re.search(DEPRECATED, name)]
    for turn in range(max(len(names), len(FLOATS))):
        name = names[turn % len(names)]
        # Unless a tier is forced, the processor may leave them all to PyTorch.
        tries = MOST_TRIES if FORCED_TIER else 3
        seeds = range(turn, turn + tries * len(FLOATS), len(FLOATS))
        assert any(check_call(name, seed, large=True) for seed in seeds) or not FORCED_TIER, name
