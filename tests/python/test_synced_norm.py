"""The steps of SyncBatchNorm, which stock has only on CUDA, against one batch norm of all ranks."""

import pytest
import torch
from helpers import FLOATS, assert_fatwood_ran
from torch.nn import functional

EPS, MOMENTUM = 1e-3, 0.25


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(7, 5), (7, 19, 33), (7, 3, 20, 30)])
@pytest.mark.parametrize("affine", [False, True])
def test_two_ranks_match_one_batch(dtype, shape, affine, enabled):
    wide, channels = torch.promote_types(dtype, torch.float32), shape[1]
    x, grad = (torch.randn(shape).add(3).to(dtype) for _ in range(2))
    weight, bias = (torch.randn(channels, dtype=wide) if affine else None for _ in range(2))
    running = [torch.zeros(channels, dtype=wide), torch.ones(channels, dtype=wide)]
    leaves = [t if t is None else t.double().clone().requires_grad_() for t in (x, weight, bias)]
    wanted_running = [t.double().clone() for t in running]
    wanted = functional.batch_norm(leaves[0], *wanted_running, *leaves[1:], True, MOMENTUM, EPS)
    wanted.backward(grad.double())

    ranks = list(zip(x.split([2, 5]), grad.split([2, 5]), strict=True))
    counts = torch.tensor([part.numel() // channels for part, _ in ranks])
    stats = zip(*(torch.batch_norm_stats(part, EPS) for part, _ in ranks), strict=True)
    whole = torch.batch_norm_gather_stats_with_counts(
        x, *map(torch.stack, stats), *running, MOMENTUM, EPS, counts.to(wide)
    )
    got = [torch.batch_norm_elemt(part, weight, bias, *whole, EPS) for part, _ in ranks]
    sums = [
        torch.batch_norm_backward_reduce(g, part, *whole, weight, True, affine, affine)
        for part, g in ranks
    ]
    totals = [None if a is None else a + b for a, b in zip(*sums, strict=True)]
    grads = [
        torch.batch_norm_backward_elemt(g, part, *whole, weight, *totals[:2], counts.int())
        for part, g in ranks
    ]
    assert_fatwood_ran()

    def assert_near(ours, exact):
        bound = 4 * torch.finfo(ours.dtype).eps + 512 * torch.finfo(wide).eps
        torch.testing.assert_close(ours.double(), exact, rtol=bound, atol=bound * exact.abs().max())

    assert_near(torch.cat(got), wanted.detach())
    assert_near(torch.cat(grads), leaves[0].grad)
    for ours, exact in zip(running, wanted_running, strict=True):
        assert_near(ours, exact)
    for ours, leaf in zip(totals[2:], leaves[1:], strict=True):
        if affine:
            assert_near(ours, leaf.grad)
        else:
            assert ours is None


def test_a_wrong_shape_is_named(enabled):
    x, short = torch.randn(4, 5), torch.ones(3)
    with pytest.raises(RuntimeError, match="`mean` has shape"):
        torch.batch_norm_elemt(x, None, None, short, short, EPS)
