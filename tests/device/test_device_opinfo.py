"""PyTorch's whole OpInfo database on the device, against the CPU.

A sample must agree with stock, or else with enable(), whose differences tests/python checks.
"""

import itertools
import random
import re
import warnings
from functools import partial

import fatwood
import pytest
import torch
from fatwood._samples import tensors_in
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

# Of the first samples of each OpInfo, in float32 and in one other dtype. --all-samples takes all.
SAMPLES, FIRST = 2, 12
DTYPES = [torch.float32, torch.int64, torch.bfloat16, torch.complex64]

# Their results are not dense, or they are for CUDA alone.
NOT_DENSE = "sparse|jiterator"
UNINITIALISED = r"(^|new_)empty"


def place(device, value):
    """Return a copy with the same layout."""
    if isinstance(value, torch.device | str) and str(value) == "cpu":
        return device
    if not torch.is_tensor(value):
        return value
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
        outputs = [y for y in tensors_in(results) if y.requires_grad]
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
        got, wanted = ([(x.shape, x.stride()) for x in tensors_in(side)] for side in (got, wanted))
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


def samples_of(info, dtype, most):
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs_func(
        info, "cpu", dtype, differentiable and (dtype.is_floating_point or dtype.is_complex)
    )
    return [
        sample
        for sample in itertools.islice(samples, most)
        if all(x.layout is torch.strided for x in tensors_in((sample.input, sample.args)))
    ]


INFOS = [
    info
    for info in op_db
    if not re.search(NOT_DENSE, info.name) and set(DTYPES) & set(info.supported_dtypes("cpu"))
]


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_agrees_with_the_cpu(info, pytestconfig, record_property):
    warnings.simplefilter("ignore")
    everything, chooser = pytestconfig.getoption("all_samples"), random.Random(info.full_name)
    first, *others = (dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu"))
    count, unlike_stock, problems = 0, 0, []
    for dtype in [first, *(others if everything else chooser.sample(others, bool(others)))]:
        samples = samples_of(info, dtype, None if everything else FIRST)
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
    record_property(info.full_name, (count, unlike_stock))
    assert not problems
