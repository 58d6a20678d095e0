"""Indexing and sorting as programs use them: errors, NaNs, repeats and masks."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, assert_fatwood_ran, aten, compare, grad, ramp

UNDER_TEST = [
    *("index", "index_select", "gather", "scatter", "scatter_add", "index_add"),
    *("embedding_dense_backward", "masked_select", "nonzero", "sort", "topk", "tril", "triu"),
]

WRITERS = {
    "scatter_": lambda x, i: x.scatter_(0, i, -1.0),
    "scatter_add_": lambda x, i: x.scatter_add_(0, i, torch.ones(len(i))),
    "index_add_": lambda x, i: x.index_add_(0, i, torch.ones(len(i))),
    "index_select": lambda x, i: torch.index_select(x.neg(), 0, i, out=x),
    "gather": lambda x, i: torch.gather(x.neg(), 0, i, out=x),
    "index": lambda x, i: aten.index.Tensor_out(x.neg(), [i], out=x),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("length", [3, 100_000])
@pytest.mark.parametrize("stray", [100_000, -100_001, 2**62])
def test_a_stray_index_raises_stocks_error_and_nothing_is_written(name, length, stray):
    index = torch.arange(length)
    index[-1] = stray
    targets = [ramp(length), ramp(length)]
    ours, pending = targets[0], list(targets)
    assert compare(lambda: WRITERS[name](pending.pop(), index)).error
    assert torch.equal(ours, ramp(length))


@pytest.mark.parametrize("stray", [-1, 4])
def test_an_embeddings_gradient_refuses_a_stray_index(stray, enabled):
    with pytest.raises(IndexError, match=f"index {stray} is out of bounds"):
        aten.embedding_dense_backward(torch.ones(2, 3), torch.tensor([0, stray]), 4, -1, True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 40])
def test_sums_of_halves_do_not_stall(dtype, width, on_fatwood):
    ones, zeros = torch.ones(4096, width, dtype=dtype), torch.zeros(4096, dtype=torch.int64)
    table = torch.zeros(1, width, dtype=dtype)
    for total in (
        table.index_add(0, zeros, ones),
        table.scatter_add(0, zeros[:, None].repeat(1, width), ones),
        grad(lambda weight: F.embedding(zeros, weight), table),
    ):
        assert total.unique().tolist() == [4096]


def test_repeated_indices_give_the_same_bits_on_any_number_of_threads(on_fatwood):
    source, index = torch.randn(20_000, 64), torch.randint(50, (20_000, 64))
    table, before, results = torch.zeros(50, 64), torch.get_num_threads(), []
    for threads in (1, 2, 5, before):
        torch.set_num_threads(threads)
        sums = table.scatter_add(0, index, source), table.index_add(0, index[:, 0], source)
        results.append(torch.stack([*sums, table.scatter(0, index, source)]))
    assert all(torch.equal(result, results[0]) for result in results)


def test_masks_of_one_shape_get_their_own_sizes(on_fatwood):
    x = ramp(6)
    for count in (2, 5, 1, 2):
        mask = x < count
        assert x[mask].tolist() == x.masked_select(mask).tolist() == list(range(count))
        assert mask.nonzero().flatten().tolist() == list(range(count))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("length", [8, 1000, 70_000])
def test_nans_are_the_largest_and_zeros_tie(dtype, descending, length):
    x = torch.randn(length).to(dtype)
    x[:8] = torch.tensor([math.nan, 0, -0.0, math.inf, -math.nan, 0, -math.inf, -0.0])
    compare(lambda: x.sort(descending=descending, stable=True), rtol=0, atol=0)
    assert_fatwood_ran()
    compare(lambda: x.topk(4, largest=descending).values, rtol=0, atol=0)
    assert_fatwood_ran()


def test_ties_keep_their_order_even_if_no_one_asks(on_fatwood):
    x = torch.arange(300) % 3
    assert x.argsort()[:100].tolist() == list(range(0, 300, 3))
    assert x.topk(4).indices.tolist() == [2, 5, 8, 11]


def test_a_tensor_can_be_sorted_onto_itself(on_fatwood):
    x, order = torch.tensor([3.0, 1, 2]), torch.empty(3, dtype=torch.int64)
    torch.sort(x, out=(x, order))
    assert (x.tolist(), order.tolist()) == ([1, 2, 3], [1, 2, 0])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("picks", [[2, 1, 0], [-1], [0, 0, 2, -2, 1]])
def test_channels_are_picked_from_an_image(dtype, picks, on_fatwood):
    image = torch.randint(256, (61, 203, 3)).to(dtype)
    for view in (image, image[:, 2:], image[::2]):
        wanted = view.numpy()[..., picks]
        assert (view[..., torch.tensor(picks)].numpy() == wanted).all()
        assert (view.index_select(2, torch.tensor(picks) % 3).numpy() == wanted).all()


@pytest.mark.parametrize("shape", [(5000, 3), (3, 5000), (700, 4, 5), (2, 33, 31), (150, 140)])
@pytest.mark.parametrize("diagonal", [-4999, -20, -1, 0, 2, 100])
@pytest.mark.parametrize("name", ["tril", "triu"])
def test_triangles_of_any_shape(shape, diagonal, name, on_fatwood):
    for x in (torch.randn(shape), torch.randn(shape).mT):
        wanted = getattr(np, name)(x.numpy(), diagonal)
        assert (getattr(x, name)(diagonal).numpy() == wanted).all()
        assert (getattr(x, name + "_")(diagonal).numpy() == wanted).all()
