"""Random operators draw what stock draws, and leave the generator as stock leaves it."""

import math
import threading

import fatwood
import helpers
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, INTEGERS, assert_same_outcome, attempt_on_both
from torch.utils.checkpoint import checkpoint

UNDER_TEST = ["uniform", "normal", "exponential", "random", "bernoulli", "aten::dropout"]
REALS = [torch.bool, *INTEGERS, *FLOATS]
HALVES = [torch.float16, torch.bfloat16]
# Around a group of normals, a block and a twist, and enough for several threads.
SIZES = [0, 1, 7, 15, 16, 17, 33, 311, 512, 529, 625, 4099, 150_001]
EXACT = {"rtol": 0, "atol": 0}
# Older releases keep the calls in which they may draw other values.
IS_RECENT = torch.__version__ >= "2.16"


def targets(dtype):
    """Yield functions that make tensors to fill, in every kind of layout."""
    yield from (lambda n=n: torch.zeros(n, dtype=dtype) for n in SIZES)
    yield lambda: torch.zeros((), dtype=dtype)
    yield lambda: torch.zeros(37, 19, dtype=dtype).t()
    yield lambda: torch.zeros(3, 5, 7, 9, dtype=dtype).permute(0, 3, 1, 2)
    yield lambda: torch.zeros(30, 1, 50, dtype=dtype)[::2, :, 3::3].permute(2, 1, 0)
    yield lambda: torch.zeros(300, 401, dtype=dtype)[:, 1:]


def check(functions, *, runs=True, **tolerances):
    """Each starts part of the way through a twist, and every other with a normal left over."""
    starts = []
    for seed in range(len(functions)):
        generator = torch.Generator().manual_seed(seed)
        torch.rand(seed * 89 % 700, generator=generator)
        torch.randn(seed % 2, generator=generator)
        starts.append(generator.get_state())

    def seeded(function, start):
        def call():
            torch.set_rng_state(start)
            return function(), torch.get_rng_state()

        return call

    outcomes = attempt_on_both(list(map(seeded, functions, starts)))
    for stock, ours in outcomes:
        if not stock.error and not ours.error:
            assert torch.equal(ours.value[1], stock.value[1])
            ours.value, stock.value = ours.value[0], stock.value[0]
        assert_same_outcome(ours, stock, **(tolerances or EXACT))
        if runs:
            assert not ours.error
            assert ours.calls
            assert not any("torch" in tiers for tiers in ours.calls.values()), ours.calls
    return outcomes


def fill(dtype, method, *args, **options):
    return check(
        [lambda make=make: getattr(make(), method)(*args) for make in targets(dtype)], **options
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bounds", [(), (-0.3, 1.7), (1000, 1001), (2, 2)])
def test_uniform(dtype, bounds):
    fill(dtype, "uniform_", *bounds, runs=IS_RECENT or (not bounds and dtype not in HALVES))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.3, 0.02), (5, 0)])
def test_normal(dtype, mean, std):
    eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    rtol = torch.finfo(dtype).eps if dtype in HALVES else 4 * eps
    runs = IS_RECENT or dtype not in HALVES
    fill(dtype, "normal_", mean, std, runs=runs, rtol=rtol, atol=eps * std)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rate", [1, 0.37, math.inf])
def test_exponential(dtype, rate):
    roundings = 3 if dtype is torch.float64 else 1
    fill(dtype, "exponential_", rate, rtol=roundings * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", REALS)
def test_integers(dtype):
    for args in [(), (2,), (1, None)] + [(3, 100), (1,)] * (dtype is not torch.bool):
        fill(dtype, "random_", *args)


def test_wide_ranges_of_integers():
    least, most = -(2**63), 2**63 - 1
    for args in [
        (2**28 - 1,),
        (2**28,),
        (-5, 2**40),
        (least, None),
        (least, most),
        (2**62, 2**62 + 9),
    ]:
        fill(torch.int64, "random_", *args)
    fill(torch.int32, "random_", -(2**31), 2**31)
    fill(torch.int8, "random_", -128, 128)
    fill(torch.float64, "random_", -(2**53), 2**53 + 1)
    fill(torch.float64, "random_", 2**53 - 9, None)
    fill(torch.bfloat16, "random_", -256, 257)


@pytest.mark.parametrize("dtype", REALS)
def test_bernoulli(dtype):
    for p in (0.3, 0, 1):
        fill(dtype, "bernoulli_", p)


@pytest.mark.parametrize("of_p", FLOATS)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16, torch.float32])
def test_bernoulli_of_each_element(dtype, of_p):
    cases = [(make, torch.rand(make().shape).to(of_p)) for make in targets(dtype)]
    cases += [(make, torch.rand(make().shape[-1:]).to(of_p)) for make in targets(dtype)][-4:]
    check([lambda make=make, p=p: make().bernoulli_(p) for make, p in cases])
    check([lambda p=p: (x := p.clone()).bernoulli_(x) for _, p in cases])


def test_what_is_made_of_them():
    x = torch.rand(300, 70)
    check(
        [
            lambda: torch.rand(5, 700),
            lambda: torch.randint(10, (5, 700)),
            lambda: torch.bernoulli(x.t()),
            lambda: torch.multinomial(x, 1),
            lambda: torch.multinomial(x, 5),
            lambda: torch.native_dropout(x, 0.2, True),
            lambda: F.dropout(x.clone(), 0.2, inplace=True),
            lambda: F.dropout1d(x, 0.2),
            lambda: F.alpha_dropout(x, 0.2, True),
        ]
    )


def test_errors_and_warnings_are_stocks():
    def x(dtype=torch.float32):
        return torch.zeros(40, dtype=dtype)

    outcomes = check(
        [
            lambda: x().uniform_(1, 0),
            lambda: x().uniform_(math.nan, 1),
            lambda: x().uniform_(-3e38, 3e38),
            lambda: x(torch.float16).uniform_(0, 1e5),
            lambda: x(torch.int32).uniform_(),
            lambda: x().normal_(0, -1),
            lambda: x().normal_(0, math.nan),
            lambda: x().exponential_(0),
            lambda: x().random_(3, 3),
            lambda: x().random_(0),
            lambda: x().random_(2**24, None),
            lambda: x().random_(2**25),
            lambda: x().random_(-(2**63), None),
            lambda: x(torch.int8).random_(129),
            lambda: x(torch.uint8).random_(-1, 5),
            lambda: x(torch.bool).random_(3),
            lambda: x().bernoulli_(1.5),
            lambda: x().bernoulli_(x() - 1),
            lambda: x().bernoulli_(x() + math.nan),
            lambda: x().bernoulli_(torch.zeros(2, 40)),
            lambda: x().bernoulli_(x(torch.int64)),
            lambda: x()[:1].expand(40).uniform_(),
            lambda: x()[:1].expand(40).bernoulli_(),
            lambda: F.dropout(x(torch.int64)),
            lambda: torch.dropout(x(), 1.5, True),
        ],
        runs=False,
    )
    assert all(ours.error or ours.warnings for _, ours in outcomes[:12])


def test_generators_do_not_share_a_plan():
    def draw():
        generators = [torch.Generator().manual_seed(seed) for seed in range(3)]
        values = [torch.rand(700, generator=each) for each in generators * 2]
        return values, [each.get_state() for each in generators]

    check([draw])


def test_threads_get_whole_runs_of_one_stream(on_fatwood):
    generator, drawn = torch.Generator().manual_seed(0), []

    def draw():
        drawn.extend([torch.rand(50_000, generator=generator) for _ in range(10)])

    threads = [threading.Thread(target=draw) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wanted = torch.rand(40, 50_000, generator=generator.manual_seed(0))
    assert {x.numpy().tobytes() for x in drawn} == {x.numpy().tobytes() for x in wanted}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [0.1, 0.3, 0.77])
def test_dropout_is_one_pass(dtype, p):
    inputs = [make().normal_() for make in targets(dtype)][1:]
    inputs.append(torch.randn(9, 10, 11, 12).to(dtype).permute(0, 3, 1, 2))
    inputs.append(torch.randn(1, 90).to(dtype).expand(70, 90))
    inputs.append(torch.tensor([math.nan, math.inf, -0.0] * 1500, dtype=dtype))
    outcomes = check([lambda x=x: F.dropout(x, p) for x in inputs])
    for x, (_, ours) in zip(inputs, outcomes, strict=True):
        # A small one is made of PyTorch's parts.
        assert x.numel() < 4000 or set(ours.calls) == {"fatwood::dropout"}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [0.1, 0.3, 0.77])
def test_dropouts_gradients(dtype, p):
    x, weights = (torch.randn(520, 521).to(dtype).requires_grad_() for _ in range(2))

    def gradients():
        y = F.dropout(x, p)
        [first] = torch.autograd.grad(y, x, weights, create_graph=True)
        return y, first, torch.autograd.grad(first, weights, x)

    def replayed():
        return torch.autograd.grad(checkpoint(F.dropout, x, p, use_reentrant=False), x, weights)

    for _, ours in check([gradients, replayed]):
        assert set(ours.calls) == {"fatwood::dropout"}


def test_dropout_draws_nothing_where_stock_does_not():
    x = torch.randn(100)
    calls = [(x, 0.5, False), (x, 0, True), (x, 1, True), (x[:0], 0.5, True)]
    check([lambda call=call: F.dropout(*call) for call in calls], runs=False)
    with helpers.enable():
        assert F.dropout(x, 0.5, False) is x


def test_dropout_as_an_operator(enabled):
    x = torch.randn(30, 20, requires_grad=True)
    dropout = torch.ops.fatwood.dropout
    y, mask = dropout(x.t(), 0.5, generator=torch.Generator().manual_seed(3))
    assert torch.equal(y, x.t() * mask * 2)
    fatwood.disable()
    generator = torch.Generator().manual_seed(3)
    assert torch.equal(mask, torch.empty_like(mask).bernoulli_(0.5, generator=generator))
    tests = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(dropout.default, (x.t(), 0.5), test_utils=tests)
    with pytest.raises(RuntimeError, match=r"`p` is 1\.5"):
        dropout(x, 1.5)
