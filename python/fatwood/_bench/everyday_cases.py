"""Speed cases for the pointwise operators, copies, reductions, norms, losses and optimizers."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F

from fatwood._bench.inputs import BF16, F32, Case, Extent, aten, label, rand


def normal(*shape: int, dtype: torch.dtype = F32, last: bool = False) -> torch.Tensor:
    return (rand(*shape, dtype=dtype, last=last) - 0.5) * 6


def pointwise(n: Extent) -> Iterator[Case]:
    """Formulas and their backwards, on dense tensors."""
    for dtype in (F32, BF16):
        x, y = normal(n(1024), n(1024), dtype=dtype), rand(n(1024), n(1024), dtype=dtype)
        tag = label(dtype)
        for name in (
            "exp",
            "expm1",
            "tanh",
            "sigmoid",
            "erf",
            "erfc",
            "sin",
            "tan",
            "atan",
            "asinh",
            "floor",
            "abs",
            "relu",
        ):
            yield f"{name} {tag}", getattr(torch, name), (x,)
        for name in ("log", "log1p", "sqrt", "rsqrt", "asin"):
            yield f"{name} {tag}", getattr(torch, name), (y,)
        for name in ("gelu", "silu", "mish", "elu", "softplus", "hardswish", "logsigmoid", "glu"):
            yield f"{name} {tag}", getattr(F, name), (x,)
        for name in ("add", "div", "gt", "maximum", "remainder", "floor_divide", "atan2"):
            yield f"{name} {tag}", getattr(torch, name), (x, y)
        for name in ("gelu", "silu", "mish", "tanh", "hardswish"):
            yield f"{name}_backward {tag}", getattr(aten, f"{name}_backward").default, (y, x)
        yield f"threshold_backward {tag}", aten.threshold_backward.default, (y, x, 0)
        yield f"gelu tanh {tag}", partial(F.gelu, approximate="tanh"), (x,)
        yield f"mul by a number {tag}", torch.mul, (x, 0.3)
        yield f"add a row {tag}", torch.add, (x, y[0])
        yield f"pow {tag}", torch.pow, (y, 1.7)
        yield f"clamp {tag}", torch.clamp, (x, -1, 1)
        yield f"isfinite {tag}", torch.isfinite, (x,)
        yield f"where {tag}", torch.where, (x > 0, x, y)
        yield f"masked_fill {tag}", torch.masked_fill, (y, x > 0, 0.0)
    for dtype in (torch.float64, torch.uint8, torch.int32, torch.int64):
        x, y = (rand(n(512), n(1024), dtype=dtype) + 1 for _ in range(2))
        names = ("exp", "log", "tanh", "sigmoid") if dtype.is_floating_point else ()
        for name in names:
            yield f"{name} {label(dtype)}", getattr(torch, name), (x,)
        for name in (
            "mul",
            "lt",
            "floor_divide",
            *(() if names else ("bitwise_left_shift", "pow")),
        ):
            yield f"{name} {label(dtype)}", getattr(torch, name), (x, y)


def copies(n: Extent) -> Iterator[Case]:
    """Changes of layout and dtype, fills and concatenations."""
    for dtype in (F32, BF16, torch.uint8):
        x, tag = rand(n(1024), n(1024), dtype=dtype), label(dtype)
        maps, image = rand(4, 64, n(64), n(64), dtype=dtype), rand(n(720), n(640), 3, dtype=dtype)
        heads = rand(8, n(256), 8, 64, dtype=dtype)
        to_last = partial(torch.Tensor.contiguous, memory_format=torch.channels_last)
        yield f"clone {tag}", torch.clone, (x,)
        yield f"transpose {tag}", torch.Tensor.contiguous, (x.t(),)
        yield f"to channels-last {tag}", to_last, (maps,)
        yield f"from channels-last {tag}", torch.Tensor.contiguous, (to_last(maps),)
        yield f"HWC to CHW {tag}", torch.Tensor.contiguous, (image.permute(2, 0, 1),)
        yield f"CHW to HWC {tag}", to_last, (image.permute(2, 0, 1).contiguous()[None],)
        yield f"swap heads {tag}", torch.Tensor.contiguous, (heads.transpose(1, 2),)
        for other in (F32, BF16, torch.float64, torch.int64, torch.uint8, torch.bool):
            if other != dtype:
                yield f"{tag} to {label(other)}", torch.Tensor.to, (x, other)
        yield f"zeros {tag}", torch.zeros_like, (x,)
        yield f"fill {tag}", torch.full_like, (x, 3)
        for dim in (0, 1):
            yield f"cat dim {dim} {tag}", partial(cat, dim), (x, x)
            yield f"flip dim {dim} {tag}", torch.flip, (x, [dim])
        yield f"cat narrow {tag}", partial(cat, 2), (image, image)
        yield f"cat slices {tag}", partial(cat, 3), (heads[..., 32:], heads[..., :32])
        yield f"roll {tag}", torch.roll, (maps, (3, 3), (2, 3))
        yield f"tril {tag}", torch.tril, (x,)
        yield f"triu_ {tag}", torch.Tensor.triu_, (x.clone(),)


def cat(dim: int, *tensors: torch.Tensor) -> torch.Tensor:
    return torch.cat(tensors, dim)


def reductions(n: Extent) -> Iterator[Case]:
    """Along rows, across them, and over awkward axes."""
    for dtype in (F32, BF16):
        x, tag = normal(n(1024), n(1024), dtype=dtype), label(dtype)
        for name in ("sum", "var", "amax", "argmax", "prod", "cumsum"):
            for dim in (0, 1):
                yield f"{name} dim {dim} {tag}", getattr(torch, name), (x, dim)
        for name in ("sum", "nansum", "max", "aminmax", "count_nonzero"):
            yield f"{name} {tag}", getattr(torch, name), (x,)
        for order in (2, 1, 3, torch.inf):
            yield f"vector_norm {order} {tag}", torch.linalg.vector_norm, (x, order)
        yield f"sum of 3 {tag}", torch.sum, (rand(n(300000), 3, dtype=dtype), 1)
        yield f"sum into 3 {tag}", torch.sum, (rand(n(300000), 3, dtype=dtype), 0)
        yield f"sum of 3 rows {tag}", torch.sum, (rand(3, n(300000), dtype=dtype), 0)
        yield f"argmax of 10 {tag}", torch.argmax, (rand(n(100000), 10, dtype=dtype), 1)
        yield f"argmax of 1 {tag}", torch.argmax, (rand(n(100000), 1, dtype=dtype), 1)
        yield (
            f"sum per channel of 4x4 {tag}",
            torch.sum,
            (rand(128, n(512), 4, 4, dtype=dtype), (0, 2, 3)),
        )
        yield f"mean of 7x7 {tag}", torch.mean, (rand(32, n(512), 7, 7, dtype=dtype), (2, 3))
        yield (
            f"sum per channel {tag}",
            torch.sum,
            (rand(16, 64, n(32), n(32), dtype=dtype), (0, 2, 3)),
        )
        yield f"cumsum of one row {tag}", torch.cumsum, (x.flatten(), 0)
    for dtype in (torch.float64, torch.int64, torch.uint8):
        x = rand(n(512), n(1024), dtype=dtype)
        for name in ("sum", "amax", "argmax", "cumsum"):
            for dim in (0, 1):
                yield f"{name} dim {dim} {label(dtype)}", getattr(torch, name), (x, dim)
    for name in ("any", "sum"):
        yield f"{name} bool", getattr(torch, name), (x > 200,)


def softmax(x: torch.Tensor, dim: int, about: str) -> Iterator[Case]:
    for name in ("_softmax", "_log_softmax"):
        forward, backward = (
            getattr(aten, name).default,
            getattr(aten, f"{name}_backward_data").default,
        )
        yield f"{name[1:]} {about}", forward, (x, dim, False)
        yield f"{name[1:]} backward {about}", backward, (x, forward(x, dim, False), dim, x.dtype)


def layer_norm(x: torch.Tensor, about: str) -> Iterator[Case]:
    shape, weight = x.shape[-1:], rand(x.shape[-1], dtype=x.dtype)
    arguments = x, shape, weight, weight, 1e-5
    yield f"layer_norm {about}", aten.native_layer_norm.default, arguments
    saved = aten.native_layer_norm(*arguments)[1:]
    backward = aten.native_layer_norm_backward.default
    yield (
        f"layer_norm backward {about}",
        backward,
        (x.clone(), x, shape, *saved, weight, weight, [True] * 3),
    )


def channel_norms(x: torch.Tensor, about: str) -> Iterator[Case]:
    weight, grad, every = rand(x.shape[1], dtype=x.dtype), x.clone(), [True] * 3
    running = weight.clone(), weight.clone()
    for training in (False, True):
        batch = x, weight, weight, *running, training, 0.1, 1e-5
        yield (
            f"batch_norm {'training' if training else 'eval'} {about}",
            aten.native_batch_norm.default,
            batch,
        )
    saved = aten.native_batch_norm(*batch)[1:]
    yield (
        f"batch_norm backward {about}",
        aten.native_batch_norm_backward.default,
        (grad, x, weight, *running, *saved, True, 1e-5, every),
    )
    sizes = *x.shape[:2], x[0, 0].numel(), x.shape[1] // 2
    yield f"group_norm {about}", aten.native_group_norm.default, (x, weight, weight, *sizes, 1e-5)
    saved = aten.native_group_norm(x, weight, weight, *sizes, 1e-5)[1:]
    yield (
        f"group_norm backward {about}",
        aten.native_group_norm_backward.default,
        (grad, x, *saved, weight, *sizes, every),
    )


def losses(x: torch.Tensor, about: str) -> Iterator[Case]:
    one, other, targets = (
        x.new_ones(()),
        torch.rand_like(x),
        torch.zeros_like(x[:, 0], dtype=torch.int64),
    )
    for name, extra in (
        ("mse_loss", (1,)),
        ("smooth_l1_loss", (1, 1.0)),
        ("binary_cross_entropy", ()),
    ):
        yield f"{name} {about}", getattr(aten, name).default, (x / 2, other, *extra)
        yield (
            f"{name} backward {about}",
            getattr(aten, f"{name}_backward").default,
            (one, x / 2, other, *extra),
        )
    name, choices = "nll_loss2d" if x.dim() == 4 else "nll_loss", (x, targets, None, 1, -100)
    yield f"{name} {about}", getattr(aten, f"{name}_forward").default, choices
    yield (
        f"{name} backward {about}",
        getattr(aten, f"{name}_backward").default,
        (one, *choices, one),
    )


def norms(n: Extent) -> Iterator[Case]:
    """Softmaxes, normalisations and losses, forward and backward."""
    for dtype in (F32, BF16):
        tag = label(dtype)
        for rows, length in ((1024, n(1024)), (n(16384), 64), (n(65536), 10), (2, n(500000))):
            x = normal(rows, length, dtype=dtype)
            yield from softmax(x, 1, f"{rows}x{length} {tag}")
            yield from layer_norm(x, f"{rows}x{length} {tag}")
        yield from softmax(normal(4, 64, n(64), n(64), dtype=dtype), 1, f"channels {tag}")
        for shape in ((4, 64, n(64), n(64)), (32, 512, 7, 7), (n(64), 512, 4, 4)):
            for last in (False, True):
                about = f"{'x'.join(map(str, shape))} {label(dtype, last)}"
                yield from channel_norms(normal(*shape, dtype=dtype, last=last), about)
        yield from losses(rand(n(1024), n(1024), dtype=dtype), tag)
        yield from list(losses(rand(4, 8, n(128), n(128), dtype=dtype), tag))[-2:]


def step(optimizer: torch.optim.Optimizer, *_moved: torch.Tensor) -> None:
    """The other arguments are what the step reads and writes, for the floor."""
    optimizer.step()


def optimizers(n: Extent) -> Iterator[Case]:
    """A step on a few large parameters, and on many small ones."""
    kinds: dict[str, tuple[Callable[..., torch.optim.Optimizer], int]] = {
        "SGD": (partial(torch.optim.SGD, momentum=0.9), 5),
        "AdamW": (torch.optim.AdamW, 7),
        "Adagrad": (torch.optim.Adagrad, 5),
    }
    for count, side in ((8, n(256)), (200, n(32))):
        for name, (make, passes) in kinds.items():
            for form in ("default", "foreach", "fused"):
                parameters = [rand(side, side).requires_grad_() for _ in range(count)]
                for parameter in parameters:
                    parameter.grad = normal(side, side)
                optimizer = make(parameters, lr=1e-4, **({} if form == "default" else {form: True}))
                yield (
                    f"{name} {form} {count}x{side}x{side}",
                    partial(step, optimizer),
                    (*parameters * passes,),
                )
        grads = [normal(side, side) for _ in range(count)]
        yield (
            f"_foreach_norm {count}x{side}x{side}",
            lambda *tensors: torch._foreach_norm(tensors)[0],
            (*grads,),
        )


def small(n: Extent) -> Iterator[Case]:
    """Tiny tensors, where the cost of a call is all there is."""
    x, y, image = normal(4, n(16)), rand(4, n(16)), rand(2, 4, 4, 4)
    for name in (
        "neg",
        "exp",
        "sin",
        "erf",
        "relu",
        "isnan",
        "clone",
        "zeros_like",
        "tril",
        "sum",
        "mean",
        "max",
        "argmax",
        "var",
        "any",
    ):
        yield name, getattr(torch, name), (x,)
    for name in ("add", "mul", "div", "gt", "maximum", "pow"):
        yield name, getattr(torch, name), (y, x)
        if name != "maximum":
            yield f"{name} by a number", getattr(torch, name), (x, 2)
    for name in ("gelu", "silu", "leaky_relu", "hardtanh", "elu", "softplus", "glu"):
        yield name, getattr(F, name), (x,)
    for name in ("sum", "amax", "max", "cumsum"):
        for dim in (0, 1):
            yield f"{name} dim {dim}", getattr(torch, name), (x, dim)
    yield "add_", torch.Tensor.add_, (x.clone(), x * 0)
    yield "add a row", torch.add, (x, y[0])
    yield "add int64", torch.add, (x.long(), y.long())
    yield "clamp", torch.clamp, (x, -1, 1)
    yield "where", torch.where, (x > 0, x, y)
    yield "masked_fill", torch.masked_fill, (y, x > 0, 0.0)
    yield "threshold_backward", aten.threshold_backward.default, (y, x, 0)
    yield "gelu_backward", aten.gelu_backward.default, (y, x)
    yield "copy_", torch.Tensor.copy_, (x.clone(), y)
    yield "to float64", torch.Tensor.double, (x,)
    yield "transpose", torch.Tensor.contiguous, (x.t(),)
    yield "zero_", torch.Tensor.zero_, (x.clone(),)
    yield "fill_", torch.Tensor.fill_, (x.clone(), 2.0)
    yield "fill_ rank 0", torch.Tensor.fill_, (rand(), 2.0)
    yield "cat", partial(cat, 0), (x, y)
    yield "cat of 200", partial(cat, 0), (x,) * 200
    yield "flip", torch.flip, (x, [1])
    yield "roll", torch.roll, (x, 1, 1)
    yield "vector_norm", torch.linalg.vector_norm, (x,)
    yield "_foreach_add_", torch._foreach_add_, ([x.clone(), y.clone()], 0.0)
    yield from softmax(x, 1, "")
    yield from layer_norm(x, "")
    yield from channel_norms(image, "")
    yield from losses(y, "")
