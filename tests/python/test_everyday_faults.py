"""Inputs on which activations, reductions and norms have gone wrong elsewhere."""

import math
import threading
from functools import partial

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, FORCED_TIER, assert_fatwood_ran, aten, compare, grad, ramp

ACTIVATIONS = {
    "hardtanh": F.hardtanh,
    "hardshrink": F.hardshrink,
    "softshrink": F.softshrink,
    "elu": F.elu,
    "celu": F.celu,
    "hardswish": F.hardswish,
    "logit": partial(torch.logit, eps=0.2),
    "tanh": torch.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
    "mish": F.mish,
    "softplus": F.softplus,
}
NORMS = {
    "group": lambda x: F.group_norm(x, 2),
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "instance": F.instance_norm,
    "layer": lambda x: F.layer_norm(x, x.shape[2:]),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_gradient_depends_on_neither_position_nor_layout(name, on_fatwood):
    function = ACTIVATIONS[name]
    at_nan = grad(function, torch.full((67,), math.nan)).nan_to_num(-7)
    assert at_nan.tolist() == [at_nan[0].item()] * 67
    x, weights = (ramp(2, 3, 5) / 8 - 2).permute(2, 0, 1), ramp(5, 2, 3)
    assert torch.equal(grad(function, x, weights), grad(function, x.contiguous(), weights))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("side", [4, 24])
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_does_not_cancel_at_a_large_mean(name, side, layout, enabled):
    signs = torch.tensor([-1.0, 1.0]).repeat(8 * side * side).view(2, 8, side, side)
    result = NORMS[name]((signs + 1e4).contiguous(memory_format=layout))
    torch.testing.assert_close(result, signs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_numbers_whose_squares_overflow(name, enabled):
    x = torch.randn(1, 2, 2, 64)
    torch.testing.assert_close(NORMS[name](x * 1e25), NORMS[name](x * 1e3))


def test_group_norm_with_an_odd_group_and_layer_norm_of_a_transpose(on_fatwood):
    def standardise(x):
        return (x - x.mean(-1, keepdim=True)) / (
            x.var(-1, correction=0, keepdim=True) + 1e-5
        ).sqrt()

    x = ramp(2, 10, 3) ** 2 / 64
    torch.testing.assert_close(F.group_norm(x, 2), standardise(x.view(2, 2, -1)).view_as(x))
    torch.testing.assert_close(F.layer_norm(x[0].t(), (10,)), standardise(x[0].t()))


@pytest.mark.parametrize("shape", [(5001, 3), (3, 3, 41, 43)])
def test_the_running_statistics_of_a_large_batch(shape, on_fatwood):
    x, mean, variance = torch.randn(shape) + 3, torch.zeros(3), torch.zeros(3)
    F.batch_norm(x, mean, variance, training=True, momentum=1)
    channels = x.transpose(0, 1).flatten(1).numpy().astype(float)
    assert mean.tolist() == pytest.approx(channels.mean(1), rel=1e-6)
    assert variance.tolist() == pytest.approx(channels.var(1, ddof=1), rel=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_certain_and_right_prediction_has_no_gradient(dtype, on_fatwood):
    certain = torch.tensor([0, 1], dtype=dtype)
    assert grad(lambda x: F.binary_cross_entropy(x, certain), certain).tolist() == [0, 0]


@pytest.mark.parametrize("diagonal", [-70, 0, 3])
def test_triangles_of_many_tiles(diagonal):
    x = 1 + ramp(2, 301, 290)
    compare(lambda: (x.tril(diagonal), x.triu(diagonal)), rtol=0, atol=0)
    assert_fatwood_ran()


@pytest.mark.parametrize(
    "activation",
    [F.gelu, partial(F.gelu, approximate="tanh"), F.silu, F.mish, F.softplus, F.logsigmoid, F.selu],
)
def test_an_activation_keeps_its_precision_in_the_tails(activation):
    x = torch.linspace(-25, 25, 4001)
    with fatwood.enable():
        ours = activation(x)
    assert_fatwood_ran()
    # Stock's gelu cancels even in float64. In the tail an exponential magnifies one rounding.
    torch.testing.assert_close(ours.double(), activation(x.double()), rtol=5e-6, atol=1e-14)


@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize(("dtype", "mean"), [(torch.float32, 1e6), (torch.float64, 1e15)])
def test_a_variance_does_not_cancel_at_a_large_mean(dtype, mean, dim, enabled):
    x = torch.randint(-8, 9, (16, 16), dtype=torch.float64)
    torch.testing.assert_close((x + mean).to(dtype).var(dim), x.var(dim).to(dtype))


@pytest.mark.parametrize(
    ("shape", "dim"), [((1, 3_000_001), 1), ((1_000_001, 3), 0), ((100_003, 20), 0)]
)
def test_a_long_sum_does_not_drift(shape, dim, on_fatwood):
    x = torch.full(shape, 0.1)
    wanted = [x[0, 0].item() * shape[dim]] * shape[1 - dim]
    assert x.sum(dim).tolist() == pytest.approx(wanted, rel=2e-7)


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_bit_depends_on_the_number_of_threads(dtype, enabled):
    def everything():
        leaf, weight = (t.clone().requires_grad_() for t in (x, x[0, 0, 0]))
        results = [
            f(x, dim)
            for f in (torch.sum, torch.var, torch.amax)
            for dim in ((0, 2, 3), (1,), (3,), (0, 1, 2, 3))
        ]
        results += [
            f(x, dim) for f in (torch.cumsum, torch.softmax, torch.argmax) for dim in (1, 3)
        ]
        for y in (
            *(norm(leaf) for norm in NORMS.values()),
            F.layer_norm(leaf, x.shape[3:], weight),
        ):
            results += [
                y,
                *torch.autograd.grad(y, (leaf, weight), x.flip(0), materialize_grads=True),
            ]
        return [*results, F.mse_loss(x, x.flip(0)), F.cross_entropy(x, x.argmin(1))]

    x, threads = torch.randn(3, 18, 41, 67, dtype=dtype), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = everything()
        torch.set_num_threads(3)
        assert all(map(torch.equal, everything(), alone))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.arange(70) // torch.arange(70).flip(0),
        lambda: torch.arange(70_000) % 0,
        lambda: torch.arange(5).div_(0, rounding_mode="trunc"),
        lambda: F.nll_loss(torch.zeros(2, 3), torch.tensor([0, 3])),
        lambda: F.cross_entropy(torch.zeros(1, 3, 1, 2), torch.tensor([[[0, -1]]])),
        lambda: F.binary_cross_entropy(torch.tensor([0.5, 1.5]), torch.ones(2)),
        lambda: torch.empty(0).max(),
        lambda: torch.empty(3, 0).argmin(1),
        lambda: torch.ones(2, dtype=torch.float16).masked_fill(
            torch.tensor(True), torch.tensor(1e9)
        ),
    ],
)
def test_bad_input_raises_stocks_error(call):
    assert compare(call).error


def test_the_least_integer_over_minus_one_wraps_round(on_fatwood):
    least = torch.tensor([-(2**63)])
    assert least.div(-1, rounding_mode="trunc").item() == (least // -1).item() == -(2**63)
    assert least.fmod(-1).item() == (least % -1).item() == 0


def test_backwards_that_would_run_out_of_bounds_raise(enabled):
    x, one = torch.zeros(2, 4, 3), torch.ones(())
    with pytest.raises(IndexError, match="Target 9 is out of bounds"):
        aten.nll_loss_backward(torch.ones(4), x[0], torch.tensor([0, 9, 0, 0]), None, 0, -100, one)
    with pytest.raises(RuntimeError, match="`save_mean` has 1 elements, not 4"):
        aten.native_batch_norm_backward(
            x, x, None, None, None, one, torch.ones(4), True, 0.1, [True] * 3
        )
    with pytest.raises(RuntimeError, match="`mean` has 1 elements, not 8"):
        aten.native_layer_norm_backward(
            x, x, [3], one, torch.ones(8), None, None, [True, False, False]
        )


@pytest.mark.parametrize(
    "function",
    [
        partial(aten.gelu, approximate="none"),
        partial(torch.tril, diagonal=1),
        partial(torch.softmax, dim=1),
    ],
)
def test_a_strided_out_is_honoured(function, on_fatwood):
    x, out = torch.randn(2, 3, 4, 5), torch.empty(5, 3, 2, 4).permute(2, 1, 3, 0)
    function(x, out=out)
    assert torch.equal(out, function(x))


def test_running_statistics_that_share_memory_lazily_are_copied_first(on_fatwood):
    mean = torch.zeros(2)
    shared = torch._lazy_clone(mean)
    F.batch_norm(torch.ones(3, 2), shared, torch.ones(2), training=True, momentum=0.5)
    assert (mean.tolist(), shared.tolist()) == ([0, 0], [0.5, 0.5])


@pytest.mark.skipif(FORCED_TIER == "portable", reason="libm has its own way with that mode")
def test_flushing_subnormals_leaves_no_trace(enabled):
    x = torch.full((20_000,), 2.0**-130, dtype=torch.bfloat16)
    torch.set_flush_denormal(True)
    try:
        x.asinh()
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(x.asinh(), x)


def test_calls_that_differ_in_one_argument_do_not_share_a_plan(enabled):
    def check():
        x = ramp(3, 3)
        for alpha in (1, 2, 2.5, 1):
            seen.append(torch.add(x, x, alpha=alpha)[0, 1].item())
        seen.extend([x.sum(0)[0].item(), x.sum(1)[0].item(), x.t().sum(1)[0].item()])

    seen = []
    thread = threading.Thread(target=check)
    thread.start()
    thread.join()
    fatwood.reset_stats()
    check()
    assert_fatwood_ran()
    assert seen == [2, 3, 3.5, 2, 9, 3, 9] * 2


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda x: x.fill_(x[0, 1]), [1, 1, 1, 1, 1, 1]),
        (lambda x: x.masked_fill_(x > 2, x[0, 1]), [0, 1, 2, 1, 1, 1]),
        (lambda x: torch.sum(x, 0, out=x[1]), [0, 1, 6, 9, 4, 5]),
        (lambda x: torch.triu(x[:2], out=x[1:]), [0, 1, 0, 1, 0, 3]),
        (lambda x: aten.relu.out(x[:2], out=x[1:]), [0, 1, 0, 1, 2, 3]),
    ],
)
def test_overlap_that_stock_accepts_reads_the_old_values(call, wanted, on_fatwood):
    x = ramp(3, 2)
    call(x)
    assert x.flatten().tolist() == wanted


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
@pytest.mark.parametrize("bounds", [(-(2**40), 5), (5, 2**40), (-1, 300), (2**40, None), (0, -200)])
def test_integer_bounds_beyond_the_dtype_follow_stock(dtype, bounds):
    x = torch.tensor([0, 7, 127], dtype=dtype)
    compare(lambda: x.clamp(*bounds))
    compare(lambda: aten.hardtanh(x, *bounds))


@pytest.mark.parametrize("dtype", FLOATS)
def test_weights_that_a_mapped_file_leaves_misaligned_stay_on_fatwood(dtype):
    nn = torch.nn
    layers = nn.Embedding(9, 12), nn.LayerNorm(12), nn.Linear(12, 12), nn.BatchNorm1d(12)
    model, words = nn.Sequential(*layers).to(dtype).eval(), torch.tensor([3, 1, 4, 1, 5])

    def step():
        model.zero_grad()
        model(words).sum().backward()
        return model(words), [p.grad.add(p) for p in model.parameters()]

    with fatwood.enable():
        wanted = step()
        for x in (*model.parameters(), layers[3].running_mean, layers[3].running_var):
            moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=dtype, offset=1)
            x.data = moved.view(x.shape).copy_(x.detach())
        fatwood.reset_stats()
        torch.testing.assert_close(step(), wanted, rtol=0, atol=0)
    assert_fatwood_ran()
