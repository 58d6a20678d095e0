"""What the tests of the compiler share."""

import copy

import fatwood
import torch
from helpers import FORCED_TIER
from torch.utils._pytree import tree_leaves


def compile_afresh(function, freezing=False, **options):
    torch.compiler.reset()
    options = {"fullgraph": True, "options": {"freezing": freezing}} | options
    return torch.compile(function, backend="fatwood", **options)


def nodes(on_torch=False):
    """Return how often each kind of node has run on fatwood's kernels, or else on PyTorch's."""
    found = {}
    for name, tiers in fatwood.stats().items():
        calls = sum(n for tier, n in tiers.items() if (tier == "torch") == on_torch)
        if name.startswith("graph::") and calls:
            found[name.removeprefix("graph::")] = calls
            assert on_torch or not FORCED_TIER or set(tiers) <= {FORCED_TIER, "torch"}
    return found


def assert_alike(got, expected, tolerance=2e-5, strides=True, floor=0):
    """A float may differ by a part of its own size and of its tensor's typical one."""
    for ours, eager in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        if not isinstance(eager, torch.Tensor):
            assert ours == eager
            continue
        bounds = {}
        if eager.is_floating_point():
            part = max(tolerance, 2 * torch.finfo(eager.dtype).eps)
            typical = eager.detach().double().nan_to_num(0, 0, 0).square().mean().sqrt()
            bounds = {"rtol": part, "atol": part * typical.nan_to_num(0).item() + floor}
        torch.testing.assert_close(ours, eager, equal_nan=True, **bounds)
        if strides and eager.layout == torch.strided and eager.numel():
            moves = [axis for axis, size in enumerate(eager.shape) if size > 1]
            assert [ours.stride(a) for a in moves] == [eager.stride(a) for a in moves]


def check(function, *inputs, tolerance=2e-5, **options):
    """Compare a second compiled call with eager mode, without gradients. Return its nodes."""
    compiled = compile_afresh(function, **options)
    with torch.no_grad():
        compiled(*copy.deepcopy(inputs))
        ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
        torch.manual_seed(1)
        expected = function(*theirs)
        torch.manual_seed(1)
        fatwood.reset_stats()
        assert_alike((compiled(*ours), ours), (expected, theirs), tolerance)
    return nodes()
