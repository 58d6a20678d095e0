"""The sparse calls that fatwood turns into dense operators."""

import fatwood
import pytest
import torch
from helpers import attempt_on_both

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ENTRIES = 3000


def coo(shape, axes, dtype=torch.float32):
    """It has repeated indices, in no order. Its sums are exact."""
    generator = torch.Generator().manual_seed(1)
    indices = [torch.randint(n, (ENTRIES,), generator=generator) for n in shape[:axes]]
    values = torch.randint(-8, 8, (ENTRIES, *shape[axes:]), generator=generator).to(dtype)
    return torch.sparse_coo_tensor(torch.stack(indices), values, shape)


def dense(*shape, dtype=torch.float32):
    return torch.randint(-8, 8, shape, generator=torch.Generator().manual_seed(2)).to(dtype)


def check(function, reaches):
    [(stock, ours)] = attempt_on_both([function])
    assert str(ours.error) == str(stock.error)
    torch.testing.assert_close(ours.value, stock.value, rtol=0, atol=0, check_stride=True)
    reached = [tiers for name, tiers in ours.calls.items() if reaches and reaches in name]
    assert not reaches or (reached and all("torch" not in tiers for tiers in reached)), ours.calls
    return ours


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("width", [1, 7, 70])
def test_products(layout, dtype, width):
    matrix = coo((3000, 200), 2, dtype)
    matrix = matrix if layout == torch.sparse_coo else matrix.to_sparse(layout=layout)
    for x in (dense(200, width, dtype=dtype), dense(width, 200, dtype=dtype).T):
        check(lambda x=x: matrix @ x, "embedding_bag")
        check(lambda x=x: torch.sparse.mm(matrix, x), "embedding_bag")
        bias = dense(3000, width, dtype=dtype)
        check(lambda x=x, b=bias: torch.addmm(b, matrix, x, beta=2, alpha=-3), "embedding_bag")
        check(lambda x=x, b=bias: torch.addmm(b / 0, matrix, x, beta=0), "embedding_bag")


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_a_products_gradients(layout):
    def gradients():
        matrix = coo((300, 200), 2).coalesce().to_sparse(layout=layout).requires_grad_()
        x = dense(200, 16).requires_grad_()
        found = torch.autograd.grad(torch.sparse.mm(matrix, x), (matrix, x), dense(300, 16))
        return found[0].to_dense(), found[1].contiguous()

    check(gradients, "embedding_bag")


def test_bad_products_get_pytorchs_errors():
    matrix = coo((300, 200), 2)
    stray = torch.sparse_coo_tensor(matrix._indices(), matrix._values(), (300, 199))
    for a, b in [(matrix, dense(9, 9)), (matrix, dense(200, 9).double()), (stray, dense(199, 9))]:
        assert check(lambda a=a, b=b: a @ b, None).error


SHAPES = [((500,), 1), ((500, 40), 1), ((30, 20), 2), ((9, 8, 7, 3), 3)]


@pytest.mark.parametrize(("shape", "axes"), SHAPES)
def test_coalesce(shape, axes):
    def parts():
        result = coo(shape, axes).coalesce()
        return (
            result.indices().contiguous().flatten(),
            result.values(),
            result.shape,
            result.is_coalesced(),
        )

    check(parts, "_unique2")


@pytest.mark.parametrize(("shape", "axes"), SHAPES)
def test_adding_to_a_dense_tensor(shape, axes):
    def in_place():
        x = dense(*shape)
        assert x.add_(coo(shape, axes), alpha=-2) is x
        return x, x._version

    check(in_place, "index_add_")
    check(lambda: dense(*shape) + coo(shape, axes), "index_add_")
    check(lambda: torch.add(coo(shape, axes), coo(shape, axes)).to_dense(), None)


def test_an_embedding_trains_with_sparse_gradients():
    def train():
        table = torch.nn.Embedding.from_pretrained(dense(500, 24), freeze=False, sparse=True)
        optimizer = torch.optim.SGD(table.parameters(), lr=0.5)
        table(coo((500,), 1)._indices()).mul(dense(24)).sum().backward()
        optimizer.step()
        return table.weight.detach()

    check(train, "index_add_")


def test_disable_ends_it():
    matrix = coo((300, 200), 2)
    with fatwood.enable():
        matrix.coalesce()
    fatwood.reset_stats()
    with fatwood.enable(only="_unique2"):
        matrix.coalesce()
    assert not fatwood.stats()
