"""What the tests share: calling with and without fatwood, and knowing which kernel ran."""

import math
import os
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass, replace

import fatwood
import torch
from fatwood._samples import operator_of, tensors_in
from fatwood._samples.accuracy import are_same, assert_within, bounds, is_inexact, widen
from fatwood._samples.sampler import FLOATS, INTEGERS
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten

DTYPES = [torch.bool, *INTEGERS, *FLOATS, torch.complex64, torch.complex128]

FORCED_TIER = os.environ.get("FATWOOD_ISA")
# No call on so few elements is left to PyTorch for the sake of speed.
TINY = 256


OPERATORS = set(map(operator_of, fatwood.operators()))
SPATIAL = {name for name in OPERATORS if re.search("upsample|grid_|pool|_pad|col|shuffle", name)}
RANDOM = {"uniform", "normal", "exponential", "random", "bernoulli"}
# test_recurrent.py and test_synced_norm.py have their references.
NOT_ON_STOCKS_CPU = "_thnn_|^batch_norm_"
FIRST = {"lerp", "addcdiv", "addcmul", "sigmoid", "sigmoid_backward"}

# What the running test enables: its module's UNDER_TEST, or everything. A comparison is quicker
# with fewer, and the operators that only make its inputs are then not counted.
under_test = {"only": None}


def enable():
    return fatwood.enable(**under_test)


def tiers_used():
    return {tier for tiers in fatwood.stats().values() for tier in tiers}


def assert_fatwood_ran():
    used = tiers_used()
    assert used, "no operator of fatwood's was called"
    assert "torch" not in used, fatwood.stats()
    assert not FORCED_TIER or used <= {FORCED_TIER, "portable"}


@dataclass
class Outcome:
    value: object = None
    error: Exception | None = None
    warnings: frozenset = frozenset()
    calls: dict | None = None  # As fatwood.stats() counted them.


def attempt(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = function()
        except Exception as error:
            return Outcome(error=error)
    texts = (str(warning.message).split("(Triggered")[0] for warning in caught)
    # Stock's searchsorted says this of its own copies.
    return Outcome(value, None, frozenset(text for text in texts if "once per program" not in text))


def attempt_on_both(functions):
    """Return stock's outcome and fatwood's for each, with fatwood enabled only once."""
    stock = [attempt(function) for function in functions]
    ours = []
    with enable():
        for function in functions:
            fatwood.reset_stats()
            ours.append(attempt(function))
            ours[-1].calls = fatwood.stats()
    return list(zip(stock, ours, strict=True))


def assert_same_outcome(ours, stock, **tolerances):
    """Check that fatwood gave stock's values, strides, warnings or error."""
    assert type(ours.error) is type(stock.error), (ours.error, stock.error)
    assert str(ours.error) == str(stock.error)
    assert ours.warnings == stock.warnings
    torch.testing.assert_close(
        ours.value, stock.value, equal_nan=True, check_stride=True, **tolerances
    )


def assert_same_but_for_floats(ours, stock):
    """The same, except for the elements of float tensors, which the caller must check."""

    def outline(x):
        return (DTYPES.index(x.dtype), x.shape, x.stride()) if is_inexact(x) else x

    assert_same_outcome(
        *(
            replace(side, value=tree_map_only(torch.Tensor, outline, side.value))
            for side in (ours, stock)
        )
    )


def assert_near_stock_or_float64(ours, stock, function, arguments):
    """Check the outcomes of function(arguments), in which stock's roundings may show.

    Each float must be within its bound of stock's, or of stock's in float64 if that is nearer.
    """
    assert_same_but_for_floats(ours, stock)
    pairs = list(zip(tensors_in(ours.value), tensors_in(stock.value), strict=True))
    if all(are_same(*pair).all() for pair in pairs):
        return
    operators = set(map(operator_of, ours.calls)) - {"copy", "fill"}
    in_float64 = attempt(lambda: function(*widen(arguments)))
    assert not in_float64.error
    for (got, theirs), exact in zip(pairs, tensors_in(in_float64.value), strict=True):
        if is_inexact(got):
            wide = widen(got)
            nearer = are_same(got, theirs) | ((wide - theirs).abs() < (wide - exact).abs())
            expected = theirs.where(nearer, exact)
            bound = bounds(operators, tensors_in(arguments), expected, got.dtype)
            # Between two operators a value is rounded to the dtype, and the second may cancel.
            if len(operators) > 1:
                bound += 4 * torch.finfo(got.dtype).eps * (1 + expected.detach().abs())
            assert_within(got, expected, bound)


def compare(function, **tolerances):
    """Check that a call has the same outcome on stock and on fatwood. Return fatwood's."""
    [(stock, ours)] = attempt_on_both([function])
    assert_same_outcome(ours, stock, **tolerances)
    return ours


def ramp(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).view(shape)


def grad(function, x, weights=None):
    x = x.detach().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, torch.ones_like(y) if weights is None else weights)[0]


@dataclass
class View:
    """A recipe for a tensor, so that each side of a comparison can have its own."""

    dtype: torch.dtype
    shape: list
    strides: list
    seed: int = 0

    def make(self):
        length = 1 + sum(
            max(size - 1, 0) * step for size, step in zip(self.shape, self.strides, strict=True)
        )
        generator = torch.Generator().manual_seed(self.seed)
        # Quarters keep most arithmetic exact, even in halves.
        parts = torch.randint(1, 9, (2, length), generator=generator)
        values = parts[0] / 4 if self.dtype.is_floating_point else parts[0]
        values = torch.complex(*(parts / 4)) if self.dtype.is_complex else values
        return values.to(self.dtype).as_strided(self.shape, self.strides)


@st.composite
def views(draw, dtype, shape, *, writable=False):
    """Views that are contiguous, channels-last, permuted, gapped or expanded."""
    axes = list(range(len(shape)))
    last = [*axes[:1], *axes[2:], *axes[1:2]]
    order = draw(st.sampled_from([axes, last]) | st.permutations(axes))
    factors = st.sampled_from([1] if draw(st.booleans()) else [1, 1, 2] + [0] * (not writable))
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        factor = draw(factors)
        strides[axis] = stride * factor
        stride *= max(shape[axis], 1) * factor or 1
    return View(dtype, list(shape), strides, draw(st.integers(0, 99)))


def python(*arguments, env=None, check=True, **options):
    """Run Python in a process of its own."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("FATWOOD", "FATWOOD_ISA")
    }
    run = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )
    assert not check or run.returncode == 0, run.stderr
    return run
