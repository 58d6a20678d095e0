"""The arguments that must suit each other, for norms, losses, optimizers and products."""

import math

import torch
from torch import Tensor

from fatwood._samples.sampler import PRODUCTS, Given, Sampler, Shape


def norm_parameters(s: Sampler, shape: Shape, statistics: Shape) -> Given:
    weight = s.maybe(
        s.tensor(
            shape, torch.float32 if s.dtype.itemsize == 2 and s.chance(0.5) else None, tidy=True
        )
    )
    dtype = s.dtype if weight is None else weight.dtype
    wanted = weight is not None
    return {
        "weight": weight,
        "bias": s.tensor(shape, dtype, tidy=True) if wanted else None,
        "mean": s.tensor(statistics, dtype, tidy=True),
        "rstd": s.tensor(statistics, dtype, (0.5, 1), tidy=True),
        "output_mask": [s.chance(0.8), wanted and s.chance(0.8), wanted and s.chance(0.8)],
    }


def layer_norm(s: Sampler) -> Given:
    shape = s.any_shape(1, empty=0)
    kept = s.random.randrange(len(shape))
    statistics = shape[:kept] + [1] * (len(shape) - kept)
    images = {"input": s.tensor(shape), "grad_out": s.tensor(shape)}
    return (
        images | {"normalized_shape": shape[kept:]} | norm_parameters(s, shape[kept:], statistics)
    )


def dense_images(s: Sampler) -> tuple[list[int], Given]:
    """Stock's channel norms misread other layouts."""
    shape = [2, *s.any_shape(1, 4, empty=0)]
    last = len(shape) > 3 and s.chance(0.5)
    layout = (
        [torch.channels_last, torch.channels_last_3d][len(shape) - 4]
        if last
        else torch.contiguous_format
    )
    return shape, {
        name: torch.empty(shape, dtype=s.dtype, memory_format=layout).copy_(
            s.tensor(shape, tidy=True)
        )
        for name in ("input", "grad_out")
    }


def group_norm(s: Sampler) -> Given:
    (samples, channels, *rest), images = dense_images(s)
    groups = s.random.choice([n for n in range(1, channels + 1) if channels % n == 0])
    sizes = {"N": samples, "C": channels, "HxW": math.prod(rest), "group": groups}
    return images | sizes | norm_parameters(s, [channels], [samples, groups])


def batch_norm(s: Sampler) -> Given:
    shape, images = dense_images(s)
    given, training = norm_parameters(s, shape[1:2], shape[1:2]), s.chance(0.6)
    # The name says whether these have running statistics.
    training |= "no_stats" in s.overload
    runs = not training or "legit" in s.operator or s.chance(0.6)
    return (
        images
        | given
        | {
            "running_mean": given["mean"].clone() if runs else None,
            "running_var": given["rstd"].clone() if runs else None,
            "save_mean": given["mean"],
            "save_invstd": given["rstd"],
            "training": training,
            "train": training,
            "momentum": 0.25,
        }
    )


def nll_loss(s: Sampler) -> Given:
    shape = s.any_shape(4) if "2d" in s.operator else s.any_shape(1, 2)
    axis, reduction = len(shape) > 1, s.random.randrange(3)
    classes = shape[axis] = max(shape[axis], 1)
    targets = shape[:1] + shape[2:] if axis else []
    # Stock's backward does not check them.
    highest = classes - (s.chance(0.9) or "backward" in s.operator)
    return {
        "self": s.tensor(shape, between=(-2, 0), tidy="backward" in s.operator),
        "target": s.tensor(targets, torch.int64, (0, highest)),
        "weight": s.maybe(s.tensor([classes], between=(0.5, 2))),
        "reduction": reduction,
        "ignore_index": s.random.choice([-100, 0]),
        "grad_output": s.tensor([] if reduction else targets),
        "total_weight": s.tensor([], between=(1, 2)),
    }


def elementwise_loss(s: Sampler) -> Given:
    reduction = s.random.randrange(3)
    # At 1, the least divisor of stock's backward is 0 in float16, and it makes a NaN.
    highest = 0.875 if "backward" in s.operator and s.dtype is torch.float16 else 1.1
    between = (0.125, highest if s.chance(0.1) else 0.875) if "entropy" in s.operator else (-2, 2)
    return {
        "self": s.tensor(s.shape, between=between),
        "target": s.tensor(s.shape, s.usual_dtype(), between),
        "weight": s.maybe(s.tensor(s.shape[s.random.randint(0, len(s.shape)) :], between=(0, 2))),
        "reduction": reduction,
        "beta": s.random.choice([0.0, 0.5, 1.0]),
        "grad_output": s.tensor([] if reduction else s.shape),
    }


def optimizer(s: Sampler) -> Given:
    """Stock's fused kernels ignore strides, and in some releases its SGD ignores halves."""
    s.dtype = torch.float32 if "sgd" in s.operator and s.dtype.itemsize == 2 else s.dtype

    def tensors(low: float = -2) -> list[Tensor]:
        return [s.tensor(shape, between=(low, 2), tidy=True) for shape in s.item_shapes]

    amsgrad, momentum = s.chance(0.4), s.random.choice([0, 0.9])
    return {name: tensors() for name in ("self", "grads", "exp_avgs")} | {
        "exp_avg_sqs": tensors(0.125),
        "state_sums": tensors(0.125),
        "max_exp_avg_sqs": tensors(0.125) if amsgrad else [],
        "amsgrad": amsgrad,
        "momentum_buffer_list": tensors() if momentum else [],
        "momentum": momentum,
        "state_steps": [s.tensor([], torch.float32, (1, 9)).round() for _ in s.item_shapes],
        "beta1": 0.9,
        "beta2": 0.99,
        "lr_decay": 0.1,
        "weight_decay": s.random.choice([0, 0.1]),
        "dampening": s.random.choice([0, 0.2]),
        "grad_scale": s.maybe(torch.tensor(2.0)),
        "found_inf": s.maybe(torch.tensor(float(s.chance(0.2)))),
        "lr": torch.tensor(0.1) if "tensor_lr" in s.overload else 0.1,
    }


def unscale(s: Sampler) -> Given:
    return {
        "self": [s.tensor(shape, written=True) for shape in s.item_shapes],
        "found_inf": torch.zeros(1),
        "inv_scale": torch.tensor(0.25),
    }


def cat(s: Sampler) -> Given:
    shape, tidy = s.any_shape(1), s.chance(0.5)
    dim = s.random.randrange(-len(shape), len(shape))

    def piece() -> Tensor:
        shape[dim] = s.random.choice([0, 1, 2, 19])
        return s.tensor([0] if s.chance(0.1) else shape, s.usual_dtype(), tidy=tidy)

    return {"dim": dim, "tensors": [piece() for _ in range(s.random.choice([1, 2, 3, 15]))]}


def glu(s: Sampler) -> Given:
    shape = s.any_shape(1)
    dim = s.random.randrange(len(shape))
    doubled = [size * (1 + (axis == dim)) for axis, size in enumerate(shape)]
    return {"dim": dim, "grad_output": s.tensor(shape), "self": s.tensor(doubled)}


def roll(s: Sampler) -> Given:
    rank = len(s.shape)
    dims = [s.random.randrange(-rank, rank) for _ in range(s.random.randint(0, min(rank, 3)))]
    return {"dims": dims, "shifts": [s.random.randint(-9, 9) for _ in dims or [0]]}


def product(s: Sampler) -> Given:
    batch, rows, depth, columns = (s.random.choice([0, 1, 1, 2, 3, 3]), *s.any_shape(3, 3))
    rows, columns = (s.random.choice([size, size, 40]) for size in (rows, columns))
    left = [batch] * ("b" in s.operator) + [rows] * ("dot" not in s.operator) + [depth]
    right = [*left[:-2], depth] + [columns] * ("mm" in s.operator)
    shape = left[:-1] + right[len(left) - 1 :] if "mm" in s.operator else left[:-1]
    shape = shape[s.operator == "addbmm" :]
    # For an empty matrix, stock's addmv does not broadcast.
    if s.chance(0.5) and rows * depth:
        shape = [s.random.choice([size, 1]) for size in shape[s.random.randint(0, len(shape)) :]]
    a, b = s.tensor(left), s.tensor(right)
    return (
        dict.fromkeys(("mat1", "batch1", "mat"), a)
        | dict.fromkeys(("mat2", "batch2", "vec", "tensor", "other"), b)
        | {"self": s.tensor(shape, written=True) if "add" in s.operator else a}
        # Whether an alpha of 0 hides a NaN depends on stock's path.
        | {"alpha": s.scalar() or 1}
    )


def convolution(s: Sampler) -> Given:
    def some(*choices: int) -> list[int]:
        return s.random.choices(choices, k=axes)

    axes, groups = 2 if s.large else s.random.randint(1, 3), s.random.choice([1, 1, 2, 9])
    batch, *channels = (s.random.randint(1, most) for most in (2, *[1 if groups > 2 else 9] * 2))
    kernel, stride, padding, dilation = some(1, 2, 3, 3), some(1, 1, 2), some(0, 1), some(1, 1, 2)
    image, transposed = some(40, 45) if s.large else some(5, 6, 11), s.chance(0.3)
    extra = [s.random.randrange(step) if transposed else 0 for step in stride]
    sizes = [
        (size - 1) * step + (taps - 1) * gap + 1 + more - 2 * pad
        if transposed
        else (size + 2 * pad - (taps - 1) * gap - 1) // step + 1
        for size, taps, step, pad, gap, more in zip(
            image, kernel, stride, padding, dilation, extra, strict=True
        )
    ]
    inputs, outputs = (groups * count for count in channels)
    weights = [inputs, channels[1]] if transposed else [outputs, channels[0]]
    return {
        "grad_output": s.tensor([batch, outputs, *sizes]),
        "input": s.tensor([batch, inputs, *image]),
        "weight": s.tensor([*weights, *kernel]),
        "bias": s.maybe(s.tensor([outputs])),
        "bias_sizes": [outputs],
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "transposed": transposed,
        "output_padding": extra,
        "groups": groups,
        "output_mask": [True] * 3,
    }


def slow_convolution(s: Sampler) -> Given:
    kernel, stride, padding = ([s.random.randint(low, 3) for _ in range(2)] for low in (1, 1, 0))
    if s.chance(0.3):
        kernel, stride, padding = [1, 1], [1, 1], [0, 0]
    samples, inputs, outputs, *image = (s.random.randint(1, most) for most in (2, 5, 9, 9, 30))
    return {
        "self": s.tensor([samples, inputs, *image], written=True),
        "weight": s.tensor([outputs, inputs, *kernel], written=True),
        "bias": s.maybe(s.tensor([outputs])),
        "kernel_size": kernel,
        "stride": stride,
        "padding": padding,
    }


# By a pattern of the operator's name. The first match counts.
RECIPES = {
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "nll_loss": nll_loss,
    "loss|entropy": elementwise_loss,
    "fused": optimizer,
    "unscale": unscale,
    "^cat$": cat,
    "^glu": glu,
    "^roll$": roll,
    "slow_conv": slow_convolution,
    "conv": convolution,
    PRODUCTS: product,
}
