"""PyTorch's own samples and error inputs, for every OpInfo of one of fatwood's operators."""

import copy
import itertools
import random
import re
import warnings
from functools import partial

import fatwood
import helpers
import pytest
import torch
from fatwood._samples import tensors_in
from fatwood._samples.accuracy import assert_within, bounds, widen
from fatwood._samples.sampler import PRODUCTS
from helpers import (
    DTYPES,
    FIRST,
    FLOATS,
    FORCED_TIER,
    OPERATORS,
    SPATIAL,
    TINY,
    assert_near_stock_or_float64,
    assert_same_outcome,
    attempt,
    attempt_on_both,
    operator_of,
)
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import SampleInput
from torch.utils._pytree import tree_map_only

# A test of an OpInfo takes this many samples in each dtype, and ALL_SAMPLES under --all-samples.
MOST_SAMPLES, ALL_SAMPLES = 12, 200

# The OpInfos that reach an operator of another name.
WRAPPERS = {
    *(
        "batch_norm",
        "group_norm",
        "layer_norm",
        "instance_norm",
        "cross_entropy",
        "nll_loss",
        "softmax",
        "log_softmax",
    ),
    *(
        "logsigmoid",
        "prelu",
        "celu",
        "relu6",
        "vector_norm",
        "stack",
        "contiguous",
        "clone",
        "to",
        "zero_",
        "isfinite",
    ),
    *(
        "__getitem__",
        "embedding",
        "mv",
        "matmul",
        "linear",
    ),
    *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)),
    *("randint", "cdist", "pdist", "cummax", "cummin", "cross", "embedding_bag", "ctc_loss"),
    *("index_put", "unique", "unfold", "multilabel_margin_loss", "conj_physical"),
}


def call(info, sample, **extra):
    args, kwargs = sample.args, sample.kwargs
    # These samples share their running statistics, which a call updates.
    if re.search("batch_norm|instance_norm", info.name):
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x if x.requires_grad else copy.deepcopy(x), (args, kwargs)
        )
    return info(sample.input, *args, **kwargs, **extra)


def samples_of(info, dtype, requires_grad=False):
    # info.sample_inputs() inspects the stack for each sample, which is slow.
    return info.sample_inputs_func(info, "cpu", dtype, requires_grad)


def gradients(info, sample):
    outputs = [y for y in tensors_in(call(info, sample)) if y.requires_grad]
    inputs = [x for x in tensors_in(arguments_of(sample)) if x.requires_grad]
    weights = [torch.arange(y.numel()).remainder(5).view(y.shape).to(y.dtype) for y in outputs]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else ()


def is_named(info):
    if "cudnn" in info.variant_test_name:
        return False
    return re.sub(r"^(nn\.functional|linalg)\.", "", info.name) in OPERATORS | WRAPPERS


def reaches_enabled_operator(info):
    if torch.float32 not in info.supported_dtypes("cpu"):
        return False
    samples = list(itertools.islice(samples_of(info, torch.float32), 2))
    fatwood.reset_stats()
    for sample in samples:
        attempt(lambda sample=sample: call(info, sample))
    return bool(fatwood.stats())


with warnings.catch_warnings(), fatwood.enable(only=SPATIAL | FIRST):
    warnings.simplefilter("ignore")
    INFOS = [info for info in op_db if is_named(info) or reaches_enabled_operator(info)]


def each_info(condition=lambda info: True):
    return pytest.mark.parametrize(
        "info", list(filter(condition, INFOS)), ids=lambda info: info.full_name
    )


def dtypes_for(info):
    # Narrower ones make ties, whose order stock leaves open. test_overloads.py has them.
    if info.name in ("sort", "topk", "kthvalue"):
        return [torch.float32, torch.float64]
    return FLOATS if re.search(f"{PRODUCTS}|^mv$|matmul|linear$", info.name) else DTYPES


def arguments_of(sample):
    return sample.input, sample.args, sample.kwargs


def on_arguments(function, first, args, kwargs):
    return function(SampleInput(first, args=args, kwargs=kwargs))


def stock_cannot(info, sample, dtype):
    """In halves, stock refuses to antialias, and its grid sampling can run out of bounds."""
    halves = dtype in (torch.float16, torch.bfloat16)
    return halves and (sample.kwargs.get("antialias") or "grid_" in info.name)


def compare_with_wider(info, function, sample, dtype):
    wide = widen(arguments_of(sample))
    # A grid's positions are rounded to float32, which shows on a long axis.
    if "grid_" in info.name:
        wide = tree_map_only(torch.Tensor, torch.Tensor.float, wide)
    exact = tensors_in(on_arguments(function, *wide))
    with helpers.enable():
        fatwood.reset_stats()
        ours = tensors_in(function(sample))
    helpers.assert_fatwood_ran()
    operators = set(map(operator_of, fatwood.stats()))
    for got, wanted in zip(ours, exact, strict=True):
        assert (got.dtype, got.shape) == (dtype, wanted.shape)
        assert_within(
            got, wanted, bounds(operators, tensors_in(arguments_of(sample)), wanted, dtype)
        )


def leaves_to_pytorch(info, sample, dtype, overload):
    """The small calls of docs/differences.md that have no kernel."""
    match info.name, operator_of(overload):
        case "addr", "addr":
            return dtype not in FLOATS
        case "histc", "histc":
            return dtype.itemsize == 2
        case "arange", "arange":
            numbers = (sample.input, *sample.args, *sample.kwargs.values())
            return dtype not in FLOATS and float in map(type, numbers)
        case "addbmm", "addbmm":
            return overload.endswith("_") and sample.input.dim() < 2
    # An `out` of another shape, and backwards that pick nothing or copy a lazy conjugate.
    return (info.name, operator_of(overload)) in {
        ("linspace", "linspace"),
        ("logspace", "logspace"),
        ("index_put", "index"),
        ("polar", "copy"),
    }


def assert_ran_what_it_must(info, outcome, sample, dtype):
    """Spatial operators always run, and the others on few elements of a real dtype."""
    tensors = tensors_in((outcome.value, sample.input, sample.args))
    largest = max((x.numel() for x in tensors), default=0)
    # Float64 may have to take libm's functions an element at a time.
    small = 0 < largest <= (32 if dtype is torch.float64 else TINY) or FORCED_TIER
    has_empties = any(x.numel() == 0 for x in tensors)
    for overload, tiers in outcome.calls.items():
        everyday = small and not (dtype.is_complex or outcome.warnings or has_empties)
        everyday = everyday and not leaves_to_pytorch(info, sample, dtype, overload)
        assert "torch" not in tiers or not (everyday or operator_of(overload) in SPATIAL), (
            outcome.calls
        )


@pytest.fixture
def check_all(info, request):
    """Return a function that compares calls with stock, on some samples in some dtypes."""
    most = ALL_SAMPLES if request.config.getoption("all_samples") else MOST_SAMPLES
    chooser = random.Random(request.node.name)

    def check(functions, make_samples, supported):
        cases = []
        for dtype in (dtype for dtype in dtypes_for(info) if dtype in supported):
            pairs = [(f, s, dtype) for s in make_samples(dtype) for f in functions]
            cases += chooser.sample(pairs, min(len(pairs), most))
        for case in cases:
            if stock_cannot(info, *case[1:]):
                compare_with_wider(info, *case)
        cases = [case for case in cases if not stock_cannot(info, *case[1:])]
        outcomes = attempt_on_both([partial(function, sample) for function, sample, _ in cases])
        for (function, sample, dtype), (stock, ours) in zip(cases, outcomes, strict=True):
            if any(y.dtype not in DTYPES for y in tensors_in(stock.value)):
                assert not ours.error
                continue
            assert_near_stock_or_float64(
                ours, stock, partial(on_arguments, function), arguments_of(sample)
            )
            if not ours.error:
                assert_ran_what_it_must(info, ours, sample, dtype)
        # It pools with a kernel of its own unless it needs indices.
        assert any(ours.calls for _, ours in outcomes) or "max_pool1d" in info.name

    return check


def test_every_operator_is_reached_by_some_opinfo(enabled):
    for info in INFOS:
        dtype = torch.float32 if torch.float32 in info.supported_dtypes("cpu") else torch.int64
        samples = list(samples_of(info, dtype, info.supports_autograd and dtype.is_floating_point))
        for sample in samples[:: len(samples) // 40 + 1]:
            attempt(partial(gradients, info, sample))
    missed = OPERATORS - set(map(operator_of, fatwood.stats()))
    # test_overloads.py and the tests of their own families cover these.
    elsewhere = (
        "foreach|fused|bicubic2d_aa|dropout|slow_conv|attention|masked_softmax|int_mm|pack_mm"
        "|^batch_norm_|_amp_|fake_quantize|weight_norm|add_relu|^_aminmax|^_unique$"
        "|_conj_|forward_only|embedding_renorm|^norm$|^range$"
    )
    assert all(re.search(elsewhere, name) for name in missed), missed


@each_info()
def test_values(info, check_all, pytestconfig):
    def samples(dtype):
        rich = info.reference_inputs_func and pytestconfig.getoption("all_samples")
        return (
            info.reference_inputs_func(info, "cpu", dtype, False)
            if rich
            else samples_of(info, dtype)
        )

    check_all(
        [partial(call, info), lambda sample: call(info, sample.noncontiguous())],
        samples,
        info.supported_dtypes("cpu"),
    )


@each_info(lambda info: info.supports_autograd)
def test_gradients(info, check_all):
    check_all(
        [partial(gradients, info)],
        partial(samples_of, info, requires_grad=True),
        info.supported_backward_dtypes("cpu"),
    )


@each_info(lambda info: info.inplace_variant)
def test_in_place(info, check_all):
    def in_place(sample):
        target = sample.input.clone()
        # OpInfo seeds only the functional form of a random operator.
        torch.default_generator.manual_seed(0)
        assert info.inplace_variant(target, *sample.args, **sample.kwargs) is target
        return target, target._version

    check_all([in_place], partial(samples_of, info), info.supported_dtypes("cpu"))


@each_info(lambda info: info.supports_out)
def test_out(info, check_all):
    def into(make, sample):
        out = tree_map_only(torch.Tensor, make, call(info, sample))
        call(info, sample, out=out)
        return out

    makers = [torch.empty_like, lambda y: y.new_empty(0), lambda y: y.new_empty(7, 1)]
    # In these, stock ignores the strides of `out`.
    if not re.search("avg_pool3d|gelu|batch_norm", info.name):
        makers.append(lambda y: y.new_empty(*y.shape, 2)[..., 0])
    check_all(
        [partial(into, make) for make in makers],
        partial(samples_of, info),
        info.supported_dtypes("cpu"),
    )


@each_info(lambda info: info.error_inputs_func)
def test_errors(info):
    cases = list(info.error_inputs_func(info, "cpu"))
    outcomes = attempt_on_both([partial(call, info, case.sample_input) for case in cases])
    for stock, ours in outcomes:
        assert_same_outcome(ours, stock)
    assert not outcomes or any(ours.error for _, ours in outcomes)


@each_info(
    lambda info: (
        info.supports_autograd
        and info.supports_gradgrad
        and re.search(
            "pool|pad|sample|interpolate|fold|shuffle|lerp|sigmoid|addc|_norm|softmax|conv",
            info.name,
        )
    )
)
def test_double_backward(info, enabled):
    samples = samples_of(info, torch.float64, requires_grad=True)
    sample = next(sample for sample in samples if sample.input.numel() > 1)
    assert torch.autograd.gradgradcheck(
        lambda x: info(x, *sample.args, **sample.kwargs), sample.input, fast_mode=True
    )
    assert helpers.tiers_used() - {"torch"}
