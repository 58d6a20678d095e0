"""PyTorch's whole OpInfo database on the device, against the CPU.

A sample must agree with stock, or else with enable(), whose differences tests/python checks.
"""

import itertools
import random
import re
import warnings
from contextlib import suppress
from functools import partial
from unittest import SkipTest

import fatwood
import pytest
import torch
from fatwood._samples import tensors_in
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils._pytree import tree_map

# Of the first samples of each OpInfo, in float32 and in one other dtype. --all-samples takes all.
SAMPLES, FIRST = 2, 12
DTYPES = [torch.float32, torch.int64, torch.bfloat16, torch.complex64]

SPARSE = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc]

CUDA_ALONE = "jiterator"
UNINITIALISED = r"(^|new_)empty"


def place(device, value):
    """Return a copy with the same layout."""
    if isinstance(value, torch.device | str) and str(value) == "cpu":
        return device
    if not torch.is_tensor(value):
        return value
    if value.layout != torch.strided:
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    storage = torch.UntypedStorage(value.untyped_storage().nbytes(), device=device)
    storage.copy_(value.untyped_storage())
    moved = torch.empty(0, dtype=value.dtype, device=device)
    moved.set_(storage, value.storage_offset(), value.shape, value.stride())
    moved = moved.conj() if value.is_conj() else moved
    return (torch._neg_view(moved) if value.is_neg() else moved).requires_grad_(value.requires_grad)


def evaluate(info, sample, device):
    """Return the results, the gradients and the arguments afterwards, or the type of the error."""
    first, args, kwargs = tree_map(
        partial(place, device), (sample.input, sample.args, sample.kwargs)
    )
    # On any device it wants its indices on the CPU.
    args = sample.args if info.name == "tensor_split" else args
    arguments = first, args, kwargs
    torch.manual_seed(0)
    try:
        results = info(first, *args, **kwargs)
        outputs = [y.to_dense() for y in tensors_in(results) if y.requires_grad]
        inputs = [x for x in tensors_in(arguments) if x.requires_grad]
        weights = [torch.arange(y.numel()).remainder(5).view(y.shape).to(y) for y in outputs]
        gradients = outputs and torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        return error
    return results, gradients, tensors_in(arguments)


assert_close = partial(torch.testing.assert_close, equal_nan=True, check_device=False)


def disagreement(info, got, wanted):
    if isinstance(got, Exception) or isinstance(wanted, Exception):
        return None if type(got) is type(wanted) else f"{got!r:.300} against {wanted!r:.100}"
    if re.search(UNINITIALISED, info.name):
        got, wanted = (
            [
                (x.shape, x.stride() if x.layout == torch.strided else x._nnz())
                for x in tensors_in(side)
            ]
            for side in (got, wanted)
        )
    eps = max(
        (torch.finfo(x.dtype).eps for x in tensors_in(wanted) if x.is_floating_point()), default=0
    )
    tolerance = max(1e-4, 8 * eps)
    try:
        assert_close(got, wanted, rtol=tolerance, atol=tolerance)
        # Small results, such as a softmax's, would pass that even as zeros.
        for x, y in zip(tensors_in(got), tensors_in(wanted), strict=True):
            if y.is_floating_point() and y.layout == torch.strided and y.numel():
                largest = y.double().nan_to_num(0, 0, 0).abs().max().item()
                assert_close(x, y, rtol=tolerance, atol=max(1e-4, tolerance * largest))
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())[:400]
    return None


def sparse_samples(info, layout, dtype, requires_grad):
    """Few OpInfos have sparse samples of their own. The rest get their dense ones, converted."""
    with suppress(SkipTest, NotImplementedError):
        yield from info.sample_inputs_sparse(layout, "cpu", dtype, requires_grad=requires_grad)
        return
    blocksize = (1, 1) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    for sample in info.sample_inputs_func(info, "cpu", dtype, False):
        x = sample.input
        if (
            torch.is_tensor(x)
            and x.layout is torch.strided
            and (x.ndim == 2 or layout is SPARSE[0])
        ):
            x = x.to_sparse(layout=layout, blocksize=blocksize).requires_grad_(requires_grad)
            yield SampleInput(x, args=sample.args, kwargs=sample.kwargs)


def samples_of(info, layout, dtype, most):
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    requires_grad = differentiable and (dtype.is_floating_point or dtype.is_complex)
    if layout is torch.strided:
        samples = info.sample_inputs_func(info, "cpu", dtype, requires_grad)
    else:
        samples = sparse_samples(info, layout, dtype, requires_grad)
    return list(itertools.islice(samples, most))


INFOS = [
    pytest.param(info, layout, id=f"{info.full_name}-{str(layout).removeprefix('torch.')}")
    for info in op_db
    if CUDA_ALONE not in info.name and set(DTYPES) & set(info.supported_dtypes("cpu"))
    for layout in (torch.strided, *filter(info.supports_sparse_layout, SPARSE))
]


@pytest.mark.parametrize(("info", "layout"), INFOS)
def test_agrees_with_the_cpu(info, layout, pytestconfig, record_property):
    warnings.simplefilter("ignore")
    everything, chooser = pytestconfig.getoption("all_samples"), random.Random(info.full_name)
    first, *others = (dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu"))
    count, unlike_stock, problems = 0, 0, []
    for dtype in [first, *(others if everything else chooser.sample(others, bool(others)))]:
        samples = samples_of(info, layout, dtype, None if everything else FIRST)
        for sample in (
            samples if everything else chooser.sample(samples, min(len(samples), SAMPLES))
        ):
            count += 1
            got = evaluate(info, sample, "fatwood")
            # Stock's can run out of bounds.
            unsafe = dtype is torch.bfloat16 and "grid_sample" in info.name
            if not unsafe and not disagreement(info, got, evaluate(info, sample, "cpu")):
                continue
            unlike_stock += 1
            # PyTorch's own code sums these in float32 on the CPU alone.
            if dtype is torch.bfloat16 and "linear_cross_entropy" in info.name:
                continue
            with fatwood.enable():
                if problem := disagreement(info, got, evaluate(info, sample, "cpu")):
                    problems.append((dtype, problem))
    record_property(
        f"{info.full_name} {layout}".removesuffix(" torch.strided"), (count, unlike_stock)
    )
    assert not problems
