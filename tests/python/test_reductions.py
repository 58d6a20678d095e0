"""Reductions, softmaxes, norms and losses on the shapes and values that have paths of their own."""

import pytest
import torch
import torch.nn.functional as F
from helpers import FORCED_TIER, assert_fatwood_ran, enable, python

pytestmark = pytest.mark.skipif(
    not FORCED_TIER and torch.backends.cpu.get_cpu_capability() == "DEFAULT",
    reason="large calls on the portable tier go to PyTorch",
)
UNDER_TEST = [
    *("sum", "mean", "var_mean", "amax", "max", "argmax", "aminmax", "linalg_vector_norm"),
    *("_softmax", "_log_softmax", "mse_loss", "smooth_l1_loss", "binary_cross_entropy"),
    *(
        f"native_{kind}_norm{end}"
        for kind in ("layer", "group", "batch")
        for end in ("", "_backward")
    ),
]


def check(function, *arguments, tolerance=2e-5):
    """Compare fatwood with stock in float64."""
    wanted = function(*(x.double() for x in arguments))
    with enable():
        got = function(*arguments)
    assert_fatwood_ran()
    torch.testing.assert_close(
        got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
    )
    return got


def with_gradients(function):
    def both(gradient, *arguments):
        arguments = [x.detach().requires_grad_() for x in arguments]
        result = function(*arguments)
        return result, torch.autograd.grad(result, arguments, gradient)

    return both


@pytest.mark.parametrize("keepdim", [False, True])
def test_one_element_for_each_result(keepdim):
    x = torch.tensor([-0.0, 0.0, -2.5, torch.nan, torch.inf, 3.0]).view(2, 1, 3).permute(2, 1, 0)
    for function in (torch.mean, torch.amax, torch.max, torch.argmax, torch.aminmax):
        check(
            lambda x, f=function: (
                tuple(r) if isinstance(r := f(x, dim=1, keepdim=keepdim), tuple) else r
            ),
            x,
        )
    check(lambda x: torch.linalg.vector_norm(x, 3, 1, keepdim), x)
    assert not check(lambda x: x.sum(1, keepdim), x).flatten()[0].signbit()


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((50, 37, 3, 3), (0, 2, 3)),
        ((20, 300, 49), (0, 2)),
        ((3, 1365, 3), 1),
        ((7000, 2), 0),
        ((1999, 3), 0),
    ],
)
def test_short_innermost_axes(shape, dim):
    x = torch.randn(shape) + torch.arange(shape[-1])
    for function in (torch.mean, torch.var_mean, torch.amax):
        check(lambda x, f=function: f(x, dim), x)
    x.view(-1)[1234] = torch.nan
    check(lambda x: x.amax(dim), x)


def test_extremes_among_infinities_of_both_signs():
    x = torch.randn(5, 300) / 0
    x[1, 150] = x[2, -1] = x[3, 0] = torch.nan
    check(lambda x: (x.amax(1), x.argmax(1)), x)


LAYOUTS = {
    "dense": lambda: torch.rand(2, 200, 131),
    "transposed": lambda: (torch.rand(200, 131), torch.rand(131, 200).t()),
    "short rows": lambda: torch.rand(2, 3001, 4)[..., :3],
    "one short row": lambda: torch.rand(2, 5),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy])
def test_losses_are_summed_in_any_layout(loss, layout):
    x, target = LAYOUTS[layout]()
    check(loss, x, target, tolerance=1e-6)
    check(lambda x, y: loss(x, y, reduction="sum"), x, target, tolerance=1e-6)


def test_losses_broadcast():
    x, row = torch.rand(3001, 3), torch.rand(3)
    check(torch.ops.aten.mse_loss, x, row)
    check(torch.ops.aten.mse_loss, row, x)
    check(torch.ops.aten.mse_loss, x, torch.rand(3001, 1))
    check(F.binary_cross_entropy, x, x.flip(0), row)


def test_a_summed_entropy_checks_its_input(enabled):
    x = torch.rand(70_000)
    x[-1] = 1.5
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(x, torch.rand(70_000))


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
@pytest.mark.parametrize("shape", [(1, 40_000, 1), (4, 20_000, 1), (1, 5000, 4), (1, 2100, 40)])
def test_long_softmaxes_with_whole_pieces_masked(function, shape):
    x = 10 * torch.randn(shape)
    x[:, : shape[1] // 2] = -torch.inf
    x[1:2, -1] = x[..., -1, 1:2] = torch.nan
    check(lambda x: function(x, 1), x)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 600, 1, 2), (20, 300, 2, 2), (3, 300, 3, 3), (40, 6, 7, 7), (2, 30, 12, 12)]
)
def test_norms_of_small_planes(shape, last):
    layout = torch.channels_last if last else torch.contiguous_format
    gradient, x = (torch.randn(shape).contiguous(memory_format=layout) for _ in range(2))
    weight, bias, mean, variance = 1 + torch.rand(4, shape[1])

    def training(x, weight, bias):
        running = mean.to(x.dtype, copy=True), variance.to(x.dtype, copy=True)
        return F.batch_norm(x, *running, weight, bias, True, eps=0.1), running

    check(training, x, weight, bias)
    for function in (
        lambda *all: training(*all)[0],
        lambda x, *rest: F.batch_norm(x, mean.to(x.dtype), variance.to(x.dtype), *rest),
        lambda x, *rest: F.group_norm(x, 3, *rest),
    ):
        check(with_gradients(function), gradient, x, weight, bias, tolerance=1e-4)
    check(with_gradients(lambda x: F.group_norm(x, 3)), gradient, x)
    check(
        with_gradients(lambda w: F.group_norm(x.to(w.dtype), 3, w)),
        gradient,
        weight,
        tolerance=1e-4,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("given", [(), ("weight",), ("bias",), ("weight", "bias")])
def test_layer_norm_of_long_rows(given, dtype):
    x, *parameters = (
        torch.randn(shape).to(dtype) for shape in [(2, 41_000), *[41_000] * len(given)]
    )
    check(
        lambda x, *rest: F.layer_norm(x, x.shape[1:], **dict(zip(given, rest, strict=True))),
        x + torch.linspace(0, 9, 41_000).to(dtype),
        *parameters,
        tolerance=max(torch.finfo(dtype).eps, 2e-6),
    )


def test_workspace_is_a_small_part_of_the_result():
    python(
        "-c",
        """
import torch, fatwood
torch.set_num_threads(2)
x = torch.randn(16384, 512)
fatwood.enable()
for call in (lambda: torch.nn.functional.group_norm(x, 32), lambda: x.view(-1, 2).softmax(0)):
    call()
    assert x.nbytes <= fatwood.memory_stats()["peak"] < 1.3 * x.nbytes, fatwood.memory_stats()
""",
    )
