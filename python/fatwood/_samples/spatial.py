"""The arguments that must suit each other, for the resampling and window operators."""

import math
import re

import torch

from fatwood._samples.sampler import Given, Sampler


def image_shape(s: Sampler, least: int = 1) -> list[int]:
    named = re.search(r"(\d)d", s.operator)
    axes = int(named[1]) if named else 2
    sizes = [s.random.randint(least, (70, 24, 9)[axes - 1]) for _ in range(axes)]
    return [s.random.randint(1, 3), s.random.choice([1, 2, 3, 8]), *sizes]


def images(s: Sampler, shape: list[int], sizes: list[int]) -> Given:
    """Return an input, and a gradient for a result of these spatial sizes."""
    x = s.tensor(shape)
    return {"self": x, "input": x, "grad_output": s.tensor([*shape[:2], *sizes])}


def resize(s: Sampler) -> Given:
    shape = image_shape(s)
    factors = [s.random.choice([1, 2, 3, 0.5, 1.25, s.random.uniform(0.2, 3)]) for _ in shape[2:]]
    sizes = [max(math.floor(n * factor), 1) for n, factor in zip(shape[2:], factors, strict=True)]
    names = ["scales"] if len(sizes) == 1 else ["scales_d", "scales_h", "scales_w"][-len(sizes) :]
    scales = {name: f if s.chance(0.4) else None for name, f in zip(names, factors, strict=True)}
    return images(s, shape, sizes) | scales | {"output_size": sizes, "input_size": shape}


def grid(s: Sampler) -> Given:
    shape, points = image_shape(s), image_shape(s)[2:]
    return images(s, shape, points) | {
        "grid": s.tensor([shape[0], *points, len(points)], between=(-1.5, 1.5)),
        "interpolation_mode": s.random.randrange(3 if len(points) == 2 else 2),
        "padding_mode": s.random.randrange(3),
        "output_mask": [True, True],
    }


def window(s: Sampler, axes: int) -> Given:
    """No window misses an axis of at least 5."""
    kernel = [s.random.randint(1, 3) for _ in range(axes)]
    return {
        "kernel_size": kernel,
        "stride": [s.random.randint(1, 3) for _ in kernel],
        "padding": [s.random.randint(0, size // 2) for size in kernel],
        "dilation": [s.random.randint(1, 2) for _ in kernel],
    }


def pool(s: Sampler) -> Given:
    shape = image_shape(s, 5)
    given, x = window(s, len(shape) - 2), s.tensor(shape)
    given |= {
        "self": x,
        "output_size": [s.random.randint(1, size + 2) for size in shape[2:]],
        "ceil_mode": s.chance(0.5),
        "count_include_pad": s.chance(0.5),
        "divisor_override": s.random.choice([None, None, 4]),
    }
    forward = getattr(torch.ops.aten, s.operator.removesuffix("_backward")).default
    # The forward may lack this dtype.
    wide = given | {"self": x.double()}
    results = forward(*(wide[argument.name] for argument in forward._schema.arguments))
    pooled, indices = results if "max" in s.operator else (results, None)
    return given | {"grad_output": s.tensor(pooled.shape), "indices": indices}


def pad(s: Sampler) -> Given:
    shape = image_shape(s)
    ends = [[s.random.randint(-((n - 1) // 2), min(n - 1, 5)) for _ in "lr"] for n in shape[2:]]
    sizes = [n + sum(pair) for n, pair in zip(shape[2:], ends, strict=True)]
    return images(s, shape, sizes) | {"padding": [n for pair in reversed(ends) for n in pair]}


def unfold(s: Sampler) -> Given:
    shape, given = image_shape(s, 5), window(s, 2)
    columns = torch.ops.aten.im2col(torch.empty(shape), **given).shape
    x = s.tensor(shape if s.operator == "im2col" else columns)
    return given | {"self": x, "output_size": shape[2:]}


def shuffle(s: Sampler) -> Given:
    (n, c, h, w), r = image_shape(s), s.random.randint(1, 4)
    shape = [n, c, h * r, w * r] if "unshuffle" in s.operator else [n, c * r * r, h, w]
    factors = dict.fromkeys(("upscale_factor", "downscale_factor", "groups"), r)
    return factors | {"self": s.tensor(shape)}


RECIPES = {
    "upsample": resize,
    "grid_": grid,
    "pool": pool,
    "_pad": pad,
    "col": unfold,
    "shuffle": shuffle,
}
