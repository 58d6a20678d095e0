"""The cases of gpu.py. Each family takes a function that makes random tensors on the GPU."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

Function = Callable[..., object]
# A group, a label, a function and its arguments.
Case = tuple[str, str, Function, tuple[object, ...]]
Random = Callable[..., Tensor]


def pointwise(rand: Random) -> Iterator[Case]:
    x, y = rand(2, 1024, 65536)
    for name in ("neg", "sigmoid", "tanh", "exp", "sqrt", "sin"):
        yield "pointwise", name, getattr(torch, name), (x,)
    yield "pointwise", "gelu", F.gelu, (x,)
    yield "pointwise", "silu", F.silu, (x,)
    yield "pointwise", "gelu backward", aten.gelu_backward.default, (x, y)
    yield "pointwise", "silu backward", aten.silu_backward.default, (x, y)
    yield "pointwise", "lerp", torch.lerp, (x, y, 0.3)
    yield "pointwise", "times a number", torch.mul, (x, 0.3)
    yield "pointwise", "compare", torch.gt, (x, y)
    yield "pointwise", "where", torch.where, (x > 0, x, y)
    yield "pointwise", "add a row", torch.add, (x, y[0])
    yield "pointwise", "add a row of 1001", torch.add, (rand(60001, 1001), rand(1001))
    yield "pointwise", "scale channels", torch.mul, (rand(64, 256, 57, 57), rand(256, 1, 1))
    yield "other", "scale pixels", torch.mul, (rand(16, 1080, 1080, 3), rand(3))
    yield "other", "silu of a slice", F.silu, (x.view(-1, 4096)[:, :2048],)
    yield "other", "add a transpose", torch.add, (x, y.view(x.T.shape).T)
    yield "other", "to channels-last", torch.Tensor.contiguous, (rand(64, 256, 3136).mT,)
    yield "other", "from channels-last", torch.Tensor.contiguous, (rand(64, 3136, 256).mT,)
    for count in (64, 1 << 20, 1 << 23):
        first, second = rand(count), rand(count)
        yield "other", f"lerp of {count}", torch.lerp, (first, second, 0.3)
        yield "other", f"gelu of {count}", F.gelu, (first,)


def _both_ways(group: str, name: str, x: Tensor, factor: float) -> Iterator[Case]:
    size = [int(n * factor) for n in x.shape[2:]]
    options = () if "nearest" in name else (False,)
    forward, backward = (getattr(aten, name + end).default for end in ("", "_backward"))
    label = f"{name.split('upsample_')[1]} {'x'.join(map(str, x.shape))} by {factor}"
    label += "" if x.is_contiguous() else " channels-last"
    yield group, label, forward, (x, size, *options)
    gradient = forward(x, size, *options)
    yield group, f"{label} backward", backward, (gradient, size, x.shape, *options)


def resampling(rand: Random) -> Iterator[Case]:
    maps, photo, tiny = (16, 64, 128, 128), (1, 3, 1080, 1920), (1, 3, 32, 32)
    for group, name, shape, factor in (
        ("nearest", "upsample_nearest2d", maps, 2),
        ("nearest", "upsample_nearest2d", (9, 96, 101, 135), 2.3),
        ("nearest", "upsample_nearest3d", (2, 32, 48, 48, 48), 2),
        ("resampling", "upsample_bilinear2d", maps, 2),
        ("resampling", "upsample_bicubic2d", maps, 1.5),
        ("resampling", "_upsample_bilinear2d_aa", maps, 0.25),
        ("resampling", "upsample_bilinear2d", (8, 21, 65, 65), 7.9),
        ("resampling", "upsample_bilinear2d", (8, 256, 100, 152), 0.5),
        ("resampling", "upsample_bilinear2d", (16, 512, 2, 2), 30),
        ("resampling", "upsample_bilinear2d", photo, 2),
        ("resampling", "_upsample_bicubic2d_aa", photo, 0.2),
        ("resampling", "upsample_trilinear3d", (2, 32, 48, 48, 48), 2),
        ("resampling", "upsample_linear1d", (16, 256, 4001), 2),
        ("other", "upsample_nearest2d", photo, 2),
        ("other", "upsample_nearest2d", tiny, 2),
        ("other", "upsample_bilinear2d", tiny, 2),
        ("other", "_upsample_bilinear2d_aa", tiny, 0.5),
    ):
        x = rand(*shape)
        yield from _both_ways(group, name, x, factor)
        if len(shape) > 3 and shape != tiny:
            yield from _both_ways(group, name, x.movedim(1, -1).contiguous().movedim(-1, 1), factor)


def lists(rand: Random) -> Iterator[Case]:
    for width in (64, 512):
        yield from _lists_of(rand, [256 * 64, 64, 64 * 64, 64] * 40, width)


def _lists_of(rand: Random, rows: list[int], width: int) -> Iterator[Case]:
    a, b, c, d = ([rand(n, width).abs_() for n in rows] for _ in range(4))
    size = f"of {len(a)} with {sum(map(torch.numel, a)) // 10**6} million"
    yield "other", f"_foreach_lerp_ {size}", torch._foreach_lerp_, (a, b, 0.1)
    yield "other", f"_foreach_addcdiv_ {size}", torch._foreach_addcdiv_, (a, b, c, 0.1)
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
    adamw = partial(torch._fused_adamw_, amsgrad=False, maximize=False, **settings)
    steps = [torch.ones((), device="cuda") for _ in a]
    yield "other", f"_fused_adamw_ {size}", adamw, (a, b, c, d, [], steps)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _swiglu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return torch.cat([aten.silu_backward(grad * value, gate), grad * F.silu(gate)], -1)


def _gated(activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return activation(gate) * value


def fused(rand: Random, stock: bool) -> Iterator[Case]:
    """With `stock`, each is what a program would write in PyTorch's own operators."""
    ops, both = torch.ops.fatwood, [True, True]

    def case(label: str, ours: Function, theirs: Function, *arguments: Tensor) -> Case:
        return "fused", label, theirs if stock else ours, arguments

    for width in (128, 4096, 5120):
        (x, other), weight = rand(2, (1 << 26) // width, width), rand(width)
        norm = partial(aten._fused_rms_norm, normalized_shape=[width], weight=weight, eps=1e-6)
        rstd = norm(x)[1]
        yield case(f"rms_norm of {width}", partial(ops.rms_norm, weight=weight), norm, x)
        yield case(
            f"add_rms_norm of {width}",
            partial(ops.add_rms_norm, weight=weight),
            lambda x, other, norm=norm: norm(x + other),
            x,
            other,
        )
        rest = {"rstd": rstd, "weight": weight, "output_mask": both}
        yield case(
            f"rms_norm of {width} backward",
            partial(ops.rms_norm_backward, **rest),
            partial(aten._fused_rms_norm_backward, normalized_shape=[width], **rest),
            other,
            x,
        )
    x, grad = rand(4096, 2 * 11008), rand(4096, 11008)
    yield case("swiglu", ops.swiglu, partial(_gated, F.silu), x)
    yield case("geglu", ops.geglu, partial(_gated, F.gelu), x)
    yield case("swiglu backward", ops.swiglu_backward, _swiglu_backward, grad, x)
    heads = rand(8, 2048, 32, 128).transpose(1, 2)
    yield case("rotary_mul", ops.rotary_mul, _rotate, heads, *rand(2, 2048, 128))
    yield case(
        "moe_token_unpermute",
        ops.moe_token_unpermute,
        lambda rows, positions, probs: (rows[positions] * probs[..., None]).sum(1),
        rand(16384, 4096),
        torch.randperm(16384, device=x.device).view(-1, 2),
        rand(8192, 2),
    )


def all_cases(stock: bool) -> Iterator[tuple[torch.dtype, Case]]:
    for dtype in (torch.float32, torch.bfloat16):
        for family in (pointwise, resampling, lists, partial(fused, stock=stock)):
            for case in family(partial(torch.randn, dtype=dtype, device="cuda")):
                yield dtype, case
