"""Any byte but 0 is a true bool. Image libraries make masks in which it is 255."""

import pytest
import torch
from helpers import assert_fatwood_ran, aten, enable
from torch.utils._pytree import tree_leaves

ROWS, COLUMNS = 3, 70  # Whole vectors and a tail, and too few to go to PyTorch for speed.
INDEX = torch.arange(ROWS * COLUMNS).view(ROWS, COLUMNS) * 7 % 50
X = torch.arange(ROWS * COLUMNS, dtype=torch.float32).view(ROWS, COLUMNS)

UNARY = "sign bitwise_not logical_not isnan signbit sum prod nansum max min amax amin aminmax"
UNARY += " any all count_nonzero nonzero sqrt"
BINARY = "add mul div eq ne lt le gt ge maximum minimum clamp_min clamp_max"
BINARY += " bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor"
ALONG = "sum max min any all cumsum cumprod"


def of_first(name, *more):
    return lambda a, _: getattr(torch, name)(a, *more)


CALLS = {
    **{name: of_first(name) for name in UNARY.split()},
    **{name: getattr(torch, name) for name in BINARY.split()},
    **{f"{name} True": of_first(name, True) for name in ("eq", "lt")},
    **{f"{name} along {dim}": of_first(name, dim) for name in ALONG.split() for dim in (0, 1)},
    "sort": lambda a, _: a.sort(stable=True),
    "eq broadcast": lambda a, b: a == b[:, :1],
    "eq of one": lambda a, b: a == b[0, 0],
    "eq transposed": lambda a, b: a.T.eq(b.T.contiguous()),
    "add to floats": lambda a, _: a + X,
    "casts": lambda a, _: [a.to(dtype) for dtype in (torch.uint8, torch.int64, torch.bfloat16)],
    "sum as bool": lambda a, _: a.sum(0, dtype=torch.bool),
    "where": lambda a, b: (torch.where(a, X, -X), torch.where(a, b, a)),
    "masked_fill": lambda a, b: (X.masked_fill(a, -1), b.masked_fill(a, False)),
    "masks": lambda a, _: (X[a], X.masked_select(a)),
    "scatter_add": lambda a, b: a.scatter_add(1, INDEX, b),
    "scatter multiply": lambda a, _: a.scatter(1, INDEX, True, reduce="multiply"),
    "index_add": lambda a, b: a.index_add(1, INDEX[0], b),
    "dropout backward": lambda a, _: aten.native_dropout_backward(X, a, 2.0),
    "lists": lambda a, b: (torch._foreach_mul([a], [b]), torch._foreach_maximum([a], [b])),
}


def make_bytes():
    raw = torch.tensor([0, 0, 0, 1, 2, 16, 128, 255], dtype=torch.uint8)
    return raw[torch.randint(len(raw), (ROWS, COLUMNS))]


def bytes_of(x):
    return x.view(torch.uint8) if x.dtype is torch.bool else x


@pytest.mark.parametrize("name", CALLS)
def test_bytes_above_one_give_what_ones_do(name):
    call = CALLS[name]
    a, b = make_bytes(), make_bytes()
    b[0, 0] = 128
    wanted = call(a != 0, b != 0)
    with enable():
        got = call(a.view(torch.bool), b.view(torch.bool))
    assert_fatwood_ran()
    for ours, right in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        torch.testing.assert_close(bytes_of(ours), bytes_of(right), equal_nan=True)
