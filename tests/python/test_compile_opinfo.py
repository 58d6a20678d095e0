"""A sample of OpInfo under the back end: any operator, with or without a kernel."""

import itertools
import warnings

import pytest
import torch
from compiling import assert_alike, compile_afresh
from helpers import attempt
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Every so many OpInfos are taken, with so many samples each. --all-samples takes every one.
STRIDE, SAMPLES = 8, 3


def pytest_generate_tests(metafunc):
    stride = 1 if metafunc.config.getoption("--all-samples") else STRIDE
    infos = [
        info
        for info in op_db
        if info.supports_dtype(torch.float32, "cpu") and not info.has_nondeterministic_output
    ]
    metafunc.parametrize("info", infos[::stride], ids=lambda info: info.full_name)


def outcome(function, sample):
    """Return the results, and the gradients of their sum."""
    arguments = tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone().requires_grad_(x.requires_grad),
        (sample.input, sample.args, sample.kwargs),
    )
    torch.manual_seed(1)
    results = function(*arguments)
    inputs, outputs = (
        [x for x in tree_leaves(each) if isinstance(x, torch.Tensor) and x.requires_grad]
        for each in (arguments, results)
    )
    if not outputs:
        return results, ()
    ones = [torch.ones_like(x) for x in outputs]
    return results, torch.autograd.grad(outputs, inputs, ones, materialize_grads=True)


def test_agrees_with_eager_mode(info):
    def call(first, args, kwargs):
        return info.op(first, *args, **kwargs)

    def check(function, sample, expected):
        results, gradients = outcome(function, sample)
        assert_alike(results, expected[0], 1e-4, floor=1e-5)
        assert_alike(gradients, expected[1], 1e-4, strides=False, floor=1e-5)

    needs_grad = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", torch.float32, requires_grad=needs_grad))
    checked = 0
    warnings.simplefilter("ignore")
    for sample in itertools.islice(reversed(samples), 0, None, max(len(samples) // SAMPLES, 1)):
        expected = attempt(lambda sample=sample: outcome(call, sample))
        try:
            if not expected.error:
                check(compile_afresh(call, fullgraph=False), sample, expected.value)
                checked += 1
        except Exception:
            # The tracer has faults of its own, which PyTorch's plainest back end shows too.
            torch.compiler.reset()
            plain = torch.compile(call, backend="aot_eager")
            if not attempt(lambda s=sample, e=expected, f=plain: check(f, s, e.value)).error:
                raise
    if not checked:
        pytest.skip("PyTorch cannot trace it")
