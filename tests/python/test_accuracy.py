"""Each family's root-mean-square error against float64: at most twice stock's, or one rounding."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import FORCED_TIER, assert_fatwood_ran, aten, enable, tiers_used
from torch.utils._pytree import tree_leaves


@pytest.fixture(autouse=True)
def _one_thread():
    """Stock's error depends on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def noise(*shape):
    return torch.randn(shape)


def offset(*shape):
    return 100 + torch.randn(shape)


def smooth(*shape):
    """A slow wave along each axis, as in a photograph."""
    waves = torch.meshgrid(*(torch.arange(size) / 23 for size in shape), indexing="ij")
    return 0.5 + sum((wave + 6 * torch.rand(())).sin() for wave in waves) / (2.1 * len(shape))


def both_ways(function):
    """The result, and its gradient for each float argument."""

    def run(*arguments):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
        result = function(*leaves)
        generator = torch.Generator().manual_seed(0)
        weights = torch.randn(result.shape, generator=generator).to(result.dtype)
        wanted = [x for x in leaves if x.requires_grad]
        return result.detach(), torch.autograd.grad(result, wanted, weights)

    return run


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def make_grid(*shape):
    """Its positions are exact in float32, so that their rounding does not hide the rest."""
    return ((torch.rand(shape) * 1.8 - 0.9) * 4096).round() / 4096


def step_optimizer(name, *state, **options):
    def run(*tensors):
        parameter, gradient, *rest = ([x.clone()] for x in tensors)
        getattr(torch, name)(parameter, gradient, *rest, *state, maximize=False, **options)
        return parameter, rest

    return run


def pointwise(data):
    x, y, z = (data(4096) for _ in range(3))
    unit, near = (x / x.abs().max() * 0.99), x / x.abs().max() * 4
    for name in ("sin", "cos", "tan", "atan", "asinh", "tanh", "erf", "sinc", "reciprocal"):
        yield name, getattr(torch, name), x
    for name in ("exp", "exp2", "expm1", "sinh", "cosh", "erfc"):
        yield name, getattr(torch, name), near
    for name in ("asin", "acos", "atanh", "erfinv"):
        yield name, getattr(torch, name), unit
    for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt"):
        yield name, getattr(torch, name), x.abs()
    yield "acosh", torch.acosh, 1 + x.abs()
    yield "logit", both_ways(torch.logit), unit.abs()
    yield "pow", torch.pow, x.abs(), near
    yield "xlogy", torch.xlogy, x, y.abs()
    for name in ("atan2", "logaddexp", "logaddexp2", "remainder"):
        yield name, getattr(torch, name), x, y
    for name in ("addcmul", "addcdiv", "lerp"):
        yield name, getattr(torch, name), x, y, z


def activations(data):
    x = data(4096)
    names = "sigmoid tanh gelu silu mish softplus logsigmoid elu hardswish hardsigmoid softshrink"
    for name in [*names.split(), "leaky_relu", "glu"]:
        yield name, both_ways(getattr(F, name)), x
    yield "gelu tanh", both_ways(partial(F.gelu, approximate="tanh")), x


def reductions(data):
    for shape, dim in (((64, 2000), 1), ((2000, 64), 0), ((512, 40), 1), ((12, 512), 0)):
        x = data(*shape)
        for name in ("sum", "mean", "nansum", "var_mean", "std", "cumsum"):
            yield f"{name} {shape}", partial(getattr(torch, name), dim=dim), x
        for order in (1, 2, 3):
            yield f"norm {order} {shape}", partial(torch.linalg.vector_norm, ord=order, dim=dim), x
        yield f"cumprod {shape}", partial(torch.cumprod, dim=dim), 1 + x / 8192
    yield "prod", partial(torch.prod, dim=1), 1 + data(64, 200) / 8192


def softmaxes(data):
    for shape in ((64, 1000), (200, 197), (512, 10), (8, 21, 300)):
        x = data(*shape)
        for name in ("softmax", "log_softmax"):
            yield f"{name} {shape}", both_ways(partial(getattr(torch, name), dim=1)), x


def norms(data):
    for shape in ((64, 768), (256, 24), (32, 8192)):
        arguments = data(*shape), noise(shape[1]), noise(shape[1])
        yield (
            f"layer {shape}",
            both_ways(lambda x, *p: F.layer_norm(x, x.shape[1:], *p)),
            *arguments,
        )
    image, parameters = data(4, 64, 16, 16), (noise(64), noise(64))
    for name, x in (("planes", image), ("pixels", last(image)), ("rows", data(256, 64))):
        yield f"group {name}", both_ways(lambda x, *p: F.group_norm(x, 8, *p)), x, *parameters
        training = both_ways(lambda x, *p: F.batch_norm(x, None, None, *p, training=True))
        yield f"batch {name}", training, x, *parameters
        statistics = data(64), 1 + noise(64).abs()
        yield f"batch at inference {name}", F.batch_norm, x, *statistics, *parameters


def losses(data):
    x, y = data(64, 100), data(64, 100)
    for reduction in ("none", "mean"):
        for loss in (F.mse_loss, F.smooth_l1_loss):
            yield (
                f"{loss.__name__} {reduction}",
                both_ways(partial(loss, reduction=reduction)),
                x,
                y,
            )
        entropy = partial(F.binary_cross_entropy, reduction=reduction)
        yield f"entropy {reduction}", entropy, *((z / z.abs().max() * 0.99).abs() for z in (x, y))
        nll = both_ways(partial(F.nll_loss, reduction=reduction))
        yield f"nll {reduction}", nll, x, torch.randint(100, (64,))


def products(data):
    for rows, depth, columns in ((96, 64, 80), (96, 300, 80), (64, 1024, 64), (32, 4096, 48)):
        a, b = data(rows, depth), data(depth, columns)
        yield f"panels {depth}", torch.mm, a, b
        yield f"sweep {depth}", torch.mm, a[:2], b
        yield f"dots {depth}", F.linear, a[:2], b.T.contiguous()
        yield f"pairs {depth}", F.linear, a[:8], b.T.contiguous()


def scattered_sums(data):
    x, rows = data(2000, 32), torch.randint(20, (2000,))
    yield "index_add", lambda x, rows: x[:20].index_add(0, rows, x), x, rows
    yield "scatter_add", lambda x, i: x[:20].scatter_add(0, i, x), x, torch.randint(20, x.shape)
    yield "embedding", lambda x, i: aten.embedding_dense_backward(x, i, 20, -1, False), x, rows


def resampling(data):
    image = data(2, 16, 32, 32)
    for name, x in (("planes", image), ("pixels", last(image))):
        for mode in ("nearest", "bilinear", "bicubic"):
            for size in (8, 45, 128):
                resize = partial(F.interpolate, size=size, mode=mode)
                yield f"{mode} {size} {name}", both_ways(resize), x
                if mode != "nearest":
                    resize = partial(resize, antialias=True)
                    yield f"{mode} antialias {size} {name}", both_ways(resize), x
    resize = partial(F.interpolate, scale_factor=2, mode="trilinear")
    yield "trilinear", both_ways(resize), data(1, 4, 12, 12, 12)


def windows(data):
    image = data(2, 32, 32, 32)
    for name, x in (("planes", image), ("pixels", last(image))):
        yield f"avg_pool {name}", both_ways(lambda x: F.avg_pool2d(x, 3, 2, 1)), x
        yield f"max_pool {name}", both_ways(lambda x: F.max_pool2d(x, 5, 1, 2)), x
        for size in (1, 7):
            pool = partial(F.adaptive_avg_pool2d, output_size=size)
            yield f"adaptive {size} {name}", both_ways(pool), x
    yield "pad", both_ways(lambda x: F.pad(x, [9] * 4, "replicate")), image
    yield "fold", lambda x: F.fold(x, 34, 3), data(2, 36, 1024)


def grids(data):
    for padding in ("zeros", "border", "reflection"):
        for mode in ("bilinear", "bicubic"):
            sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=False)
            arguments = data(1, 3, 64, 64), make_grid(1, 40, 40, 2)
            yield f"{mode} {padding}", both_ways(sample), *arguments
        arguments = data(1, 3, 16, 16, 16), make_grid(1, 12, 12, 12, 3)
        yield f"trilinear {padding}", both_ways(partial(sample, mode="bilinear")), *arguments


def optimizers(data):
    x, gradient, average, square = data(4096), data(4096), data(4096), data(4096) ** 2
    options = {"lr": 0.01, "weight_decay": 0.1}
    adam = options | {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
    for name in ("_fused_adam_", "_fused_adamw_"):
        step = step_optimizer(name, [], [torch.tensor(7.0)], **adam)
        yield name, step, x, gradient, average, square
    sgd = options | {"momentum": 0.9, "dampening": 0.0, "nesterov": True, "is_first_step": False}
    yield "_fused_sgd_", step_optimizer("_fused_sgd_", **sgd), x, gradient, average


FAMILIES = [
    *(pointwise, activations, reductions, softmaxes, norms, losses, products, scattered_sums),
    *(resampling, windows, grids, optimizers),
]


# What passes the bound, and by how much. docs/accuracy.md gives the reasons.
EXCEPTIONS = {("var_mean", 1, noise): 1.5, ("panels", 0, offset): 1.1, ("panels", 0, smooth): 1.1}


def rms(x):
    return x.norm().item() / math.sqrt(x.numel())


def cast(arguments, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in arguments]


@pytest.mark.parametrize("data", [noise, offset, smooth])
@pytest.mark.parametrize("family", FAMILIES)
def test_error_is_near_stocks(family, data):
    names, calls, exact = [], [], []
    for name, function, *arguments in family(data):
        names.append(name)
        calls.append(partial(function, *arguments))
        exact.append(function(*cast(arguments, torch.float64)))
    stock = [call() for call in calls]
    with enable():
        ours = [call() for call in calls]
    if family is products and not FORCED_TIER and "torch" in tiers_used():
        pytest.skip("products go to PyTorch on this processor, unless FATWOOD_ISA is set")
    assert_fatwood_ran()
    faults = []
    for name, *results in zip(names, ours, stock, exact, strict=True):
        for index, (got, theirs, wanted) in enumerate(zip(*map(tree_leaves, results), strict=True)):
            rounding = rms(wanted) * torch.finfo(got.dtype).eps / 2
            error, allowed = rms(got - wanted), max(2 * rms(theirs - wanted), rounding)
            allowed *= EXCEPTIONS.get((name.split()[0], index, data), 1)
            if not error <= allowed:
                faults.append(f"{name}, result {index}: {error / allowed:.2f} times the bound")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("padding", ["border", "reflection"])
@pytest.mark.parametrize(("mode", "axes"), [("bilinear", 2), ("bicubic", 2), ("bilinear", 3)])
def test_a_grid_has_no_gradient_on_a_flat_image(mode, axes, padding):
    image = torch.full((2, 11, *[9] * axes), 200.7)
    grid = torch.rand(2, *[7] * axes, axes) * 3 - 1.5
    sample = both_ways(partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=True))
    with enable():
        _, (_, gradient) = sample(image, grid)
    assert_fatwood_ran()
    assert not gradient.any()


def test_a_grid_has_no_gradient_along_stripes():
    """Even at the upper and lower edges, where the padding is a step."""
    image = offset(1, 3, 9, 1).expand(-1, -1, -1, 9).contiguous()
    grid = (torch.rand(1, 20, 20, 2) * 2 - 1) * torch.tensor([0.8, 1.2])
    with enable():
        _, (_, gradient) = both_ways(partial(F.grid_sample, align_corners=False))(image, grid)
    assert_fatwood_ran()
    assert not gradient[..., 0].any()
    assert gradient[..., 1].any()


@pytest.mark.parametrize(("dtype", "large"), [(torch.float32, 1e15), (torch.float64, 1e150)])
def test_the_slope_of_gelu_far_out(dtype, large):
    x = torch.tensor([large, -large, math.inf, -math.inf], dtype=dtype)
    with enable():
        slopes = aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")
    assert_fatwood_ran()
    assert slopes[:2].tolist() == [1, 0]
    assert slopes[2:].isnan().all()


@pytest.mark.parametrize("large", [1.1e200, 1e308])
def test_a_huge_constant_has_no_variance(large):
    x = torch.full((7, 50), large, dtype=torch.float64)
    with enable():
        moments = [torch.var_mean(x, dim) for dim in (0, 1)]
        normalised = F.layer_norm(x[:4], [50])
        overflowing = torch.tensor([1e200, 3e200, 7e200], dtype=torch.float64).var()
    assert_fatwood_ran()
    assert all(not variance.any() and mean.eq(large).all() for variance, mean in moments)
    assert not normalised.any()
    assert overflowing == math.inf


def test_softshrink_gives_a_plain_zero():
    x = torch.full((64,), -0.1)
    with enable():
        shrunk = F.softshrink(x)
    assert_fatwood_ran()
    assert not shrunk.signbit().any()
