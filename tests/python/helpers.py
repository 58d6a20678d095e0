"""What the tests share: calling with and without fatwood, and knowing which kernel ran."""

import math
import os
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass

import fatwood
import torch
from fatwood._samples import operator_of
from fatwood._samples.sampler import FLOATS, INTEGERS
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

DTYPES = [torch.bool, *INTEGERS, *FLOATS, torch.complex64, torch.complex128]

FORCED_TIER = os.environ.get("FATWOOD_ISA")
# No call on so few elements is left to PyTorch for the sake of speed.
TINY = 256


OPERATORS = set(map(operator_of, fatwood.operators()))
SPATIAL = {name for name in OPERATORS if re.search("upsample|grid_|pool|_pad|col|shuffle", name)}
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
    return Outcome(
        value, None, frozenset(str(warning.message).split("(Triggered")[0] for warning in caught)
    )


def assert_as_accurate(ours, stock, exact):
    """Check that no result is further from float64's than stock's is, give or take a rounding."""
    for got, theirs, wanted in zip(*map(tree_leaves, (ours, stock, exact)), strict=True):
        if not torch.is_tensor(got) or got.numel() == 0:
            continue
        assert (got.dtype, got.stride()) == (theirs.dtype, theirs.stride())
        assert torch.equal(got.isnan(), wanted.isnan())
        error, allowed = ((x - wanted).nan_to_num(0).abs().max() for x in (got, theirs))
        assert (
            error <= 1.1 * allowed + torch.finfo(got.dtype).eps * wanted.nan_to_num(0).abs().max()
        )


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


def assert_same_outcome(ours, stock, in_float64=None, **tolerances):
    """Check that fatwood gave stock's values, strides, warnings or error.

    Given the same call `in_float64`, values that are at least as accurate as stock's pass too.
    """
    assert type(ours.error) is type(stock.error), (ours.error, stock.error)
    assert str(ours.error) == str(stock.error)
    assert ours.warnings == stock.warnings
    try:
        torch.testing.assert_close(
            ours.value, stock.value, equal_nan=True, check_stride=True, **tolerances
        )
    except AssertionError:
        if not in_float64:
            raise
        assert_as_accurate(ours.value, stock.value, in_float64())


def compare(function, in_float64=None, **tolerances):
    """The same for one call. Return fatwood's outcome."""
    [(stock, ours)] = attempt_on_both([function])
    assert_same_outcome(ours, stock, in_float64, **tolerances)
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
