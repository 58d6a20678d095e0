"""torch.ops.fatwood's fused operators against their definitions in float64, and F.rms_norm."""

from functools import partial

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, compare

ops = torch.ops.fatwood


@pytest.fixture(autouse=True)
def _defined():
    """The definitions that they are held against stay PyTorch's."""
    fatwood.enable(only=[])


def rms_norm(x, weight=None, eps=1e-6):
    shape = x.shape[-1:] if weight is None else weight.shape
    return F.rms_norm(x, shape, weight, eps)


def gated(activate, x, dim=-1, *approximate):
    gate, value = x.chunk(2, dim)
    return activate(gate, *approximate) * value


def rotary_mul(x, cos, sin, interleaved=False):
    places = torch.arange(x.shape[-1])
    partner = places ^ 1 if interleaved else places.roll(len(places) // 2)
    return x * cos + x[..., partner] * torch.where(partner > places, -sin, sin)


def moe_token_permute(tokens, experts):
    return tokens.repeat_interleave(experts.shape[1], 0)[experts.flatten().argsort(stable=True)]


def moe_token_unpermute(permuted, positions, probs=None):
    return (permuted[positions] * (1 if probs is None else probs[..., None])).sum(1)


DEFINITIONS = {
    "rms_norm": rms_norm,
    "add_rms_norm": lambda x, residual, *rest: rms_norm(x + residual, *rest),
    "swiglu": partial(gated, F.silu),
    "geglu": partial(gated, lambda x, kind="none": F.gelu(x, approximate=kind)),
    "rotary_mul": rotary_mul,
    "moe_token_permute": moe_token_permute,
    "moe_token_unpermute": moe_token_unpermute,
}


def calls(name, dtype, rows, width):
    """The width is even."""

    def rand(*shape, dtype=dtype):
        # Sums of two of these are exact in any dtype.
        return (torch.randint(-64, 64, shape) / 32).to(dtype).requires_grad_()

    def turned(*shape):
        return rand(*reversed(shape)).detach().permute(*range(len(shape))[::-1]).requires_grad_()

    wide = torch.promote_types(dtype, torch.float32)
    if name.endswith("rms_norm"):
        count = 1 + name.startswith("add")
        yield *(rand(rows, width) for _ in range(count)), rand(width)
        yield *(turned(rows, 2, width) for _ in range(count)), rand(2, width, dtype=wide), 0.5
        yield *(rand(rows, width - 1) for _ in range(count)), None, 0.25
    elif name.endswith("glu"):
        yield (rand(rows, width),)
        yield turned(2, width, rows), 1, *["tanh"] * (name == "geglu")
    elif name == "rotary_mul":
        yield rand(2, rows, width), rand(rows, width), rand(rows, width)
        yield turned(rows, 2, width), rand(rows, 1, width, dtype=wide), rand(width), True
    elif name == "moe_token_permute":
        yield rand(rows, width), torch.randint(5, (rows, 2))
        yield turned(rows, width), torch.randint(5, (3, rows), dtype=torch.int32).T
    else:
        yield rand(2 * rows, width), torch.randperm(2 * rows).view(rows, 2), rand(rows, 2)
        yield turned(9, width), torch.randint(9, (3, rows)).T, rand(rows, 3, dtype=wide)
        yield rand(rows, width), torch.randperm(rows).int().view(rows, 1)


def is_float(x):
    return torch.is_tensor(x) and x.is_floating_point()


def first_result(name, *args):
    result = getattr(ops, name)(*args)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize(("rows", "width"), [(1, 2), (5, 70), (150, 258), (3, 16390)])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_values_and_gradients(name, dtype, rows, width):
    for args in calls(name, dtype, rows, width):
        wide = [x.detach().double().requires_grad_() if is_float(x) else x for x in args]
        got, exact = first_result(name, *args), DEFINITIONS[name](*wide)
        assert (got.dtype, got.is_contiguous()) == (dtype, True)
        grad = torch.randn_like(got)
        ours = torch.autograd.grad(got, list(filter(is_float, args)), grad)
        theirs = torch.autograd.grad(exact, list(filter(is_float, wide)), grad.double())
        compute = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        for place, (x, wanted) in enumerate(zip((got, *ours), (exact, *theirs), strict=True)):
            # One rounding, and the errors of the terms, which may cancel.
            terms = 16 * compute * (1 + wanted.abs().max().item())
            if name == "moe_token_unpermute" and place == 1:
                terms += 4 * torch.finfo(dtype).eps * (args[-1].dtype == dtype)
            torch.testing.assert_close(
                x.double(), wanted, rtol=torch.finfo(x.dtype).eps, atol=terms
            )
    assert f"fatwood::{name}" in fatwood.stats()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_opcheck(name):
    torch.library.opcheck(getattr(ops, name).default, list(calls(name, torch.float32, 3, 4))[1])


@pytest.mark.parametrize("name", DEFINITIONS)
def test_meta_kernels_and_second_derivatives(name):
    def outputs(*args):
        result = getattr(ops, name)(*args)
        return result if isinstance(result, tuple) else (result,)

    for args in calls(name, torch.bfloat16, 2, 4):
        on_meta = outputs(*(x.to("meta") if torch.is_tensor(x) else x for x in args))
        for x, y in zip(on_meta, outputs(*args), strict=True):
            assert (x.shape, x.stride(), x.dtype) == (y.shape, y.stride(), y.dtype)
    for args in calls(name, torch.float64, 2, 4):
        assert torch.autograd.gradcheck(outputs, args, fast_mode=True)
        assert torch.autograd.gradgradcheck(outputs, args, fast_mode=True)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_no_rows(name):
    for args in calls(name, torch.float32, 0, 4):
        got = first_result(name, *args)
        assert got.shape == DEFINITIONS[name](*args).shape
        grads = torch.autograd.grad(got.sum(), list(filter(is_float, args)))
        assert not any(grad.any() for grad in grads)


def test_the_other_results():
    x, residual = torch.randn(2, 5, 40)
    _, rstd, total = ops.add_rms_norm(x, residual, None, 0.5)
    assert torch.equal(total, x + residual)
    torch.testing.assert_close(rstd, (total.square().mean(1, keepdim=True) + 0.5).rsqrt())
    permuted, positions = ops.moe_token_permute(x[:3], torch.tensor([[2, 0], [0, 1], [2, 1]]))
    assert positions.tolist() == [[4, 0], [1, 2], [5, 3]]
    torch.testing.assert_close(ops.moe_token_unpermute(permuted, positions), 2 * x[:3])


X, CHOICES = torch.ones(3, 4), torch.zeros(3, 2, dtype=torch.int64)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("rms_norm", (X.long(),), "`input`"),
        ("rms_norm", (X, X[0].double()), "`weight`"),
        ("rms_norm", (X[0], X), "`weight`"),
        ("rms_norm", (X[:, :0],), "`input`"),
        ("add_rms_norm", (X, X[:1]), "`residual`"),
        ("rms_norm_backward", (X, X, X[:2, :1], None, (True, False)), "`rstd`"),
        ("rms_norm_backward", (X, X, X[:, :1], None, (True, True)), "`weight`"),
        ("swiglu", (X, 0), "odd"),
        ("swiglu", (X, 2), "`dim`"),
        ("swiglu_backward", (X, X), "`grad_out`"),
        ("geglu", (X, 1, "erf"), "`approximate`"),
        ("rotary_mul", (X.T, X.T, X.T), "odd"),
        ("rotary_mul", (X, X[:, :1], X), "`cos`"),
        ("rotary_mul", (X, X, X[:2]), "`sin`"),
        ("moe_token_permute", (X, CHOICES[:2]), "`experts`"),
        ("moe_token_permute", (X, X), "`experts`"),
        ("moe_token_unpermute", (X, CHOICES, X), "`probs`"),
        ("moe_token_unpermute", (X, CHOICES + 3), "3"),
        ("moe_token_unpermute", (X, CHOICES - 1), "-1"),
    ],
)
def test_bad_arguments(name, args, message):
    with pytest.raises((RuntimeError, IndexError), match=f"fatwood::{name}: .*{message}"):
        getattr(ops, name)(*args)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functional_rms_norm_is_stocks(dtype):
    x = torch.randn(2, 3, 5, 20).to(dtype)
    x[0, 0, :4, 0] = torch.tensor([torch.inf, torch.nan, -0.0, -torch.inf])
    x[1, 0, 0] = 0
    weight = torch.randn(5, 20).to(dtype)
    for args, ours in [
        ((x, (20,), weight[0]), True),
        ((x * 1e-3, (20,)), True),
        ((x, (5, 20), weight, 0.0), True),
        ((x.transpose(1, 2), (20,), None, 0.0), True),
        ((x[:0], (20,)), True),
        ((x, (5, 20)), False),
        ((x.contiguous(memory_format=torch.channels_last), (20,)), False),
        (
            (x, (20,), weight[0].to(torch.float16 if dtype == torch.float32 else torch.float32)),
            False,
        ),
    ]:
        outcome = compare(partial(F.rms_norm, *args))
        assert not outcome.error
        assert ("fatwood::rms_norm" in outcome.calls) == ours


def test_squares_beyond_float32():
    x = torch.randn(2, 50) * torch.tensor([[1e25], [1e-25]])
    torch.testing.assert_close(ops.rms_norm(x, None, 0)[0], rms_norm(x.double(), None, 0).float())


@pytest.mark.parametrize(("dtype", "of_input"), [(torch.bfloat16, True), (torch.float32, False)])
def test_an_input_that_stock_does_not_save_may_change(dtype, of_input):
    def train():
        layer = torch.nn.RMSNorm(8, dtype=dtype)
        x = torch.arange(8, dtype=dtype, requires_grad=of_input) * 1
        x += layer(x)
        return torch.autograd.grad(x.sum(), layer.weight)

    outcome = compare(train)
    assert not outcome.error
    assert "fatwood::rms_norm_backward" in outcome.calls
