"""Time the CUDA back end beside stock and a device-to-device copy of as many bytes.

Exits with 1 if a target is missed.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial

import fatwood
import torch
import torch.nn.functional as F
from fatwood._bench.timing import median_seconds
from fatwood._samples import tensors_in
from tabulate import tabulate
from torch import Tensor

DEVICE, SCALE, BATCH = "cuda", 64, 20

# A group, a label, a function and its arguments.
Case = tuple[str, str, Callable[..., object], tuple[object, ...]]


def pointwise(rand: Callable[..., Tensor]) -> Iterator[Case]:
    x, y = rand(2, 16 * SCALE, 1024 * SCALE)
    for name in ("neg", "sigmoid", "tanh"):
        yield "pointwise", name, getattr(torch, name), (x,)
    yield "pointwise", "gelu", F.gelu, (x,)
    yield "pointwise", "lerp", torch.lerp, (x, y, 0.3)
    yield "pointwise", "add a row", torch.add, (x, y[0])
    yield "other", "add a transpose", torch.add, (x, y.view(x.T.shape).T)
    yield "other", "lerp of 64", torch.lerp, (x[0, :64], y[0, :64], 0.3)


def resampling(rand: Callable[..., Tensor]) -> Iterator[Case]:
    aten = torch.ops.aten
    filters = {
        "nearest": ("upsample_nearest2d", 2, ()),
        "bilinear": ("upsample_bilinear2d", 2, (False,)),
        "bicubic": ("upsample_bicubic2d", 1.5, (False,)),
        "antialiased": ("_upsample_bilinear2d_aa", 0.25, (False,)),
    }
    for layout, tag in ((torch.contiguous_format, ""), (torch.channels_last, " channels-last")):
        x = rand(SCALE // 4, SCALE, 128, 128).contiguous(memory_format=layout)
        for label, (name, factor, options) in filters.items():
            size = [int(n * factor) for n in x.shape[2:]]
            forward, backward = getattr(aten, name), getattr(aten, f"{name}_backward")
            group = "nearest" if label == "nearest" else "resampling"
            yield group, label + tag, forward, (x, size, *options)
            gradient = forward(x, size, *options)
            yield group, f"{label} backward{tag}", backward, (gradient, size, x.shape, *options)


def lists(rand: Callable[..., Tensor]) -> Iterator[Case]:
    a, b, c, d = ([rand(n * SCALE, SCALE) for n in [256, 1, 64, 1] * 40] for _ in range(4))
    yield "other", "_foreach_lerp_", torch._foreach_lerp_, (a, b, 0.1)
    yield "other", "_foreach_addcdiv_", torch._foreach_addcdiv_, (a, b, c, 0.1)
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
    adamw = partial(torch.ops.aten._fused_adamw_, amsgrad=False, maximize=False, **settings)
    yield (
        "other",
        "_fused_adamw_",
        adamw,
        (a, b, c, d, [], [torch.ones((), device=DEVICE) for _ in a]),
    )


def seconds(call: Callable[[], object]) -> float:
    def batch() -> None:
        for _ in range(BATCH):
            call()
        torch.accelerator.synchronize()

    return median_seconds(batch, 0.2) / BATCH


def measure(label: str, call: Callable[[], object], arguments: object) -> tuple[float, float]:
    """Return the speed-up over stock, and the time over that of the copy."""
    stock = seconds(call)
    with fatwood.enable(device="cuda"):
        fatwood.reset_stats()
        result = call()
        if not any("cuda" in tiers for tiers in fatwood.stats().values()):
            sys.exit(f"{label} did not run on the back end")
        if "backward" in label and not all(
            map(torch.equal, tensors_in(result), tensors_in(call()))
        ):
            sys.exit(f"{label} differs from run to run")
        ours = seconds(call)
    moved = sum(x.nbytes for x in tensors_in((result, arguments)))
    halves = torch.empty(2, moved // 2, dtype=torch.uint8, device=DEVICE)
    return stock / ours, ours / seconds(partial(halves[0].copy_, halves[1]))


def main() -> None:
    try:
        fatwood.enable(device="cuda", only=[])
    except RuntimeError as error:
        sys.exit(str(error))
    rows = []
    for dtype in (torch.float32, torch.bfloat16):
        for cases in (pointwise, resampling, lists):
            for group, label, function, arguments in cases(
                partial(torch.rand, dtype=dtype, device=DEVICE)
            ):
                rows.append(
                    (group, label, dtype, *measure(label, partial(function, *arguments), arguments))
                )
    print(tabulate(rows, ["group", "case", "dtype", "speed-up", "of the copy"], floatfmt=".2f"))
    slowest = min(row[3] for row in rows)
    furthest = max(row[4] for row in rows if row[0] in ("pointwise", "nearest"))
    mean = statistics.geometric_mean(row[3] for row in rows if row[0] in ("resampling", "nearest"))
    print(f"Pointwise and nearest: at most {furthest:.2f}x the copy's time (target 1.2)")
    print(f"Resampling: {mean:.2f}x stock (target 2). Worst case: {slowest:.2f}x (target 1)")
    sys.exit(furthest > 1.2 or mean < 2 or slowest < 1)


if __name__ == "__main__":
    main()
