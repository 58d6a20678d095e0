"""Writes at indices: repeated ones have one outcome, and bad ones change nothing."""

import pytest
import torch
from helpers import assert_fatwood_ran
from torch.nn import functional

ROWS, PICKS = 50, 40_000


def last_writers(index):
    return torch.tensor(list({row: place for place, row in enumerate(index.tolist())}.items())).T


WRITES = {
    "index_put": lambda x, index, values: x.index_put_((index,), values),
    "index_copy": lambda x, index, values: x.index_copy_(0, index, values),
    "put": lambda x, index, values: x.put_(
        torch.from_numpy(index.numpy()[:, None] * x.shape[1] + range(x.shape[1])), values
    ),
}
OTHER_WRITES = {
    "accumulate": lambda x, index, values: x.index_put_((index,), values, accumulate=True),
    "index_fill": lambda x, index, values: x.index_fill_(0, index, 1),
    "amax": lambda x, index, values: x.scatter_reduce_(
        0, index[:, None].expand_as(values), values, "amax", include_self=False
    ),
    "renorm": lambda x, index, values: torch.embedding_renorm_(x, index, 0.1, 2),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("width", [1, 3, 64])
def test_the_last_of_repeated_indices_wins(write, width, enabled):
    index, values = torch.randint(ROWS, (PICKS,)), torch.randn(PICKS, width)
    rows, places = last_writers(index)
    result = WRITES[write](torch.zeros(ROWS, width), index, values)
    assert_fatwood_ran()
    assert torch.equal(result[rows], values[places])


@pytest.mark.parametrize("width", [1, 64])
def test_sums_do_not_depend_on_the_threads(width, enabled):
    index, values = torch.randint(ROWS, (PICKS,)), torch.randn(PICKS, width)
    before, results = torch.get_num_threads(), []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        results.append(OTHER_WRITES["accumulate"](torch.zeros(ROWS, width), index, values))
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("write", WRITES | OTHER_WRITES)
@pytest.mark.parametrize("width", [1, 64])
def test_a_bad_index_writes_nothing(write, width, enabled):
    x, index = torch.randn(ROWS, width), torch.randint(ROWS, (PICKS,))
    index[-1], before = ROWS, x.clone()
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
        (WRITES | OTHER_WRITES)[write](x, index, torch.randn(PICKS, width))
    assert torch.equal(x, before)


def test_too_short_a_source_writes_nothing(enabled):
    x = torch.zeros(9)
    with pytest.raises(RuntimeError, match="`mask` sets 9 elements, but `source` has only 8"):
        x.masked_scatter_(x == 0, torch.ones(8))
    assert not x.any()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("indices", "offsets", "culprit"),
    [
        ([0, 5, 1], [0, 1], "indices"),
        ([0, -1, 1], [0, 1], "indices"),
        ([0, 1, 2], [0, 2, 1], "offset"),
        ([0, 1, 2], [0, 4], "offset"),
        ([0, 1, 2], [1, 2], "offset"),
    ],
)
def test_a_bad_bag_is_refused(mode, indices, offsets, culprit, enabled):
    with pytest.raises((IndexError, RuntimeError), match=culprit):
        functional.embedding_bag(
            torch.tensor(indices), torch.ones(5, 4), torch.tensor(offsets), mode=mode
        )


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_indices_after_the_last_offset_are_in_no_bag(mode, enabled):
    table = torch.ones(3, 20, requires_grad=True)
    indices, offsets = torch.tensor([0, 1, 2]), torch.tensor([0, 1, 2])
    result = functional.embedding_bag(indices, table, offsets, mode=mode, include_last_offset=True)
    result.sum().backward()
    assert result.tolist() == [[1] * 20] * 2
    assert table.grad[:, 0].tolist() == [1, 1, 0]
