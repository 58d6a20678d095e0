"""PyTorch's own samples and error inputs, for every OpInfo that reaches fatwood's kernels."""

import itertools
import warnings

import fatwood
import pytest
import torch
from helpers import DTYPES, FORCED_TIER, TINY, assert_fatwood_ran, attempt, compare, tiers_used
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only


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


def check_all(functions, dtype):
    """Compare each call with stock, and check that fatwood ran those that it must."""
    reached = set()
    for function in functions:
        outcome = compare(function, **tolerance(dtype))
        reached |= tiers_used()
        unsupported = dtype.is_complex and any(
            operator_of(op) == "sigmoid" for op in fatwood.stats()
        )
        small = all(tensor.numel() <= TINY for tensor in tensors_in(outcome.value))
        if fatwood.stats() and not outcome.error and not unsupported and (small or FORCED_TIER):
            assert_fatwood_ran()
    return reached


def test_every_operator_is_reached_by_some_opinfo(enabled):
    for info in INFOS:
        for sample in info.sample_inputs(
            "cpu", torch.float32, requires_grad=info.supports_autograd
        ):
            gradients(info, sample)
    assert set(map(operator_of, fatwood.stats())) == set(map(operator_of, fatwood.operators()))


@cases(lambda info: info.supported_dtypes("cpu"))
def test_values(info, dtype):
    samples = info.reference_inputs("cpu", dtype)
    assert check_all((lambda s=sample: call(info, s) for sample in samples), dtype)


@cases(lambda info: info.supported_dtypes("cpu"))
def test_noncontiguous_inputs(info, dtype):
    samples = (sample.noncontiguous() for sample in info.sample_inputs("cpu", dtype))
    assert check_all((lambda s=sample: call(info, s) for sample in samples), dtype)


@cases(lambda info: info.supported_backward_dtypes("cpu"))
def test_gradients(info, dtype):
    samples = info.sample_inputs("cpu", dtype, requires_grad=True)
    assert check_all((lambda s=sample: gradients(info, s) for sample in samples), dtype)


@cases(lambda info: info.supported_dtypes("cpu") if info.inplace_variant else ())
def test_in_place(info, dtype):
    def in_place(sample):
        target = sample.input.clone()
        assert info.inplace_variant(target, *sample.args, **sample.kwargs) is target
        return target, target._version

    assert check_all(
        (lambda s=sample: in_place(s) for sample in info.sample_inputs("cpu", dtype)), dtype
    )


@cases(lambda info: info.supported_dtypes("cpu") if info.supports_out else ())
def test_out(info, dtype):
    def into(sample, make):
        out = tree_map_only(torch.Tensor, make, call(info, sample))
        call(info, sample, out=out)
        return out

    makers = (
        torch.empty_like,
        lambda y: y.new_empty(0),
        lambda y: y.new_empty(7, 1),
        lambda y: y.new_empty(*y.shape, 2)[..., 0],
    )
    samples = itertools.product(info.sample_inputs("cpu", dtype), makers)
    assert check_all((lambda pair=pair: into(*pair) for pair in samples), dtype)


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
