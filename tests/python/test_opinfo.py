"""PyTorch's own samples and error inputs, for every OpInfo that reaches fatwood's kernels."""

import itertools
import random
import re
import warnings
from functools import partial

import fatwood
import pytest
import torch
from helpers import (
    DTYPES,
    FORCED_TIER,
    TINY,
    Outcome,
    assert_fatwood_ran,
    attempt,
    compare,
    tiers_used,
)
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Of each OpInfo in each dtype, unless pytest is given --all-samples.
MOST_SAMPLES = 40
POINTWISE = {"lerp", "addcdiv", "addcmul", "sigmoid", "sigmoid_backward"}


def operator_of(overload):
    return overload.removeprefix("aten::").partition(".")[0].removesuffix("_")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def call(function, sample, **extra):
    return function(sample.input, *sample.args, **sample.kwargs, **extra)


def gradients(info, sample):
    outputs = [y for y in tensors_in(call(info, sample)) if y.requires_grad]
    inputs = [x for x in tensors_in((sample.input, sample.args, sample.kwargs)) if x.requires_grad]
    weights = [torch.arange(y.numel()).remainder(5).view(y.shape).to(y.dtype) for y in outputs]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else ()


def reaches_fatwood(info):
    """Whether the forward of one of its first samples calls an operator in fatwood.operators()."""
    if torch.float32 not in info.supported_dtypes("cpu"):
        return False
    # info.sample_inputs() inspects the stack for each sample, which is slow over 700 operators.
    samples = list(itertools.islice(info.sample_inputs_func(info, "cpu", torch.float32, False), 2))
    fatwood.reset_stats()
    for sample in samples:
        attempt(lambda sample=sample: call(info, sample))
    return bool(fatwood.stats())


with warnings.catch_warnings(), fatwood.enable():
    warnings.simplefilter("ignore")
    INFOS = [info for info in op_db if reaches_fatwood(info)]

each_info = pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)


def cases(dtypes_of):
    pairs = [(info, dtype) for info in INFOS for dtype in DTYPES if dtype in dtypes_of(info)]
    return pytest.mark.parametrize(
        ("info", "dtype"), pairs, ids=[f"{info.full_name}-{dtype}" for info, dtype in pairs]
    )


def tolerance(dtype):
    # In halves, stock rounds after each step of some formulas, and fatwood only at the end.
    return (
        {"rtol": 4 * torch.finfo(dtype).eps, "atol": 4 * torch.finfo(dtype).eps}
        if dtype.itemsize == 2 and dtype.is_floating_point
        else {}
    )


def in_float64(sample):
    def widen(x):
        wide = torch.is_tensor(x) and x.is_floating_point()
        return x.detach().double().requires_grad_(x.requires_grad) if wide else x

    return sample.transform(widen)


def stock_cannot(info, sample, dtype):
    """In halves, stock refuses to antialias, and its grid sampling can run out of bounds."""
    halves = dtype in (torch.float16, torch.bfloat16)
    return halves and (sample.kwargs.get("antialias") or "grid_" in info.name)


def compare_with_float64(function, sample, dtype):
    exact = tree_map_only(torch.Tensor, lambda y: y.to(dtype), function(in_float64(sample)))
    fatwood.reset_stats()
    with fatwood.enable():
        ours = function(sample)
    torch.testing.assert_close(ours, exact, equal_nan=True, **tolerance(dtype))
    return Outcome(ours)


@pytest.fixture
def check_all(info, dtype, pytestconfig):
    """Return a function that compares a call on some samples with stock.

    It also checks that fatwood ran those that it must.
    """
    # Stock rounds these operators' positions to the dtype, and fatwood does not.
    resamples = dtype.is_floating_point and re.search("interpolate|upsample|grid_", info.name)

    def check(function, samples):
        samples = list(samples)
        if len(samples) > MOST_SAMPLES and not pytestconfig.getoption("all_samples"):
            samples = random.Random(str(dtype)).sample(samples, MOST_SAMPLES)
        reached = set()
        for sample in samples:
            if stock_cannot(info, sample, dtype):
                outcome = compare_with_float64(function, sample, dtype)
            else:
                exact = resamples and (lambda s=sample: function(in_float64(s)))
                outcome = compare(partial(function, sample), exact, **tolerance(dtype))
            reached |= tiers_used()
            used = set(map(operator_of, fatwood.stats()))
            unsupported = dtype.is_complex and "sigmoid" in used
            small = all(tensor.numel() <= TINY for tensor in tensors_in(outcome.value))
            must_run = small or FORCED_TIER or used.isdisjoint(POINTWISE)
            if used and not outcome.error and not unsupported and must_run:
                assert_fatwood_ran()
        # It pools with a kernel of its own unless it needs indices.
        assert reached or "max_pool1d" in info.name

    return check


def test_every_operator_is_reached_by_some_opinfo(enabled):
    for info in INFOS:
        samples = list(
            info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
        )
        for sample in samples[:: len(samples) // MOST_SAMPLES + 1]:
            gradients(info, sample)
    missed = set(map(operator_of, fatwood.operators())) - set(map(operator_of, fatwood.stats()))
    # No OpInfo has samples of this one among its usual ones. test_spatial_properties.py covers it.
    assert missed <= {"_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward"}


@cases(lambda info: info.supported_dtypes("cpu"))
def test_values(info, dtype, check_all):
    check_all(partial(call, info), info.reference_inputs("cpu", dtype))


@cases(lambda info: info.supported_dtypes("cpu"))
def test_noncontiguous_inputs(info, dtype, check_all):
    check_all(lambda sample: call(info, sample.noncontiguous()), info.sample_inputs("cpu", dtype))


@cases(lambda info: info.supported_backward_dtypes("cpu"))
def test_gradients(info, dtype, check_all):
    check_all(partial(gradients, info), info.sample_inputs("cpu", dtype, requires_grad=True))


@cases(lambda info: info.supported_dtypes("cpu") if info.inplace_variant else ())
def test_in_place(info, dtype, check_all):
    def in_place(sample):
        target = sample.input.clone()
        assert info.inplace_variant(target, *sample.args, **sample.kwargs) is target
        return target, target._version

    check_all(in_place, info.sample_inputs("cpu", dtype))


@cases(lambda info: info.supported_dtypes("cpu") if info.supports_out else ())
def test_out(info, dtype, check_all):
    def into(make, sample):
        out = tree_map_only(torch.Tensor, make, call(info, sample))
        call(info, sample, out=out)
        return out

    makers = [torch.empty_like, lambda y: y.new_empty(0), lambda y: y.new_empty(7, 1)]
    # Stock's avg_pool3d ignores the strides of `out`.
    if "avg_pool3d" not in info.name:
        makers.append(lambda y: y.new_empty(*y.shape, 2)[..., 0])
    for make in makers:
        check_all(partial(into, make), info.sample_inputs("cpu", dtype))


@pytest.mark.parametrize(
    "info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_errors(info):
    for case in info.error_inputs("cpu"):
        assert isinstance(compare(lambda s=case.sample_input: call(info, s)).error, case.error_type)


@each_info
def test_double_backward(info, on_fatwood):
    samples = info.sample_inputs("cpu", torch.float64, requires_grad=True)
    sample = next(sample for sample in samples if sample.input.numel() > 1)
    assert torch.autograd.gradgradcheck(
        lambda x: info(x, *sample.args, **sample.kwargs), sample.input, fast_mode=True
    )
