"""Random calls of the resampling and window operators, for property tests."""

import math
from dataclasses import dataclass

import torch
from helpers import FLOATS, INTEGERS, aten
from hypothesis import strategies as st

flags = st.booleans()


@dataclass
class Call:
    """A forward on a tensor of `shape`. It is linear if the tensor's maxima stay where they are."""

    name: str
    shape: list
    options: tuple
    dtypes: list

    def arguments(self, x):
        return x, *(o.to(x.dtype) if torch.is_tensor(o) else o for o in self.options)

    def forward(self, x):
        return getattr(aten, self.name).default(*self.arguments(x))

    def backward_call(self, gradient, x, indices):
        """Return the transpose's name and arguments."""
        options = self.arguments(x)[1:]
        if "shuffle" in self.name:
            inverse = {"pixel_shuffle": "pixel_unshuffle", "pixel_unshuffle": "pixel_shuffle"}
            factor = options[0] if self.name in inverse else self.shape[1] // options[0]
            return inverse.get(self.name, self.name), (gradient, factor)
        if self.name == "im2col":
            return "col2im", (gradient, self.shape[-2:], *options)
        if "upsample" in self.name:
            arguments = gradient, options[0], self.shape, *options[1:]
        elif "grid" in self.name:
            arguments = gradient, x, *options, [True, True]
        else:
            arguments = gradient, x, *(() if "adaptive" in self.name else options), *indices
        return f"{self.name}_backward", arguments

    def backward(self, gradient, x, indices):
        name, arguments = self.backward_call(gradient, x, indices)
        return getattr(aten, name).default(*arguments)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def shapes(axes, *, unbatched=True, least=1):
    batches = st.sampled_from([[1], [2], [3], *[[]] * unbatched])
    sizes = st.lists(st.integers(least, (70, 40, 12)[axes - 1]), min_size=axes, max_size=axes)
    channels = st.sampled_from([1, 2, 3, 8, 19])
    return st.builds(lambda n, c, rest: [*n, c, *rest], batches, channels, sizes)


INTERPOLATIONS = {
    "upsample_linear1d": 1,
    "upsample_bilinear2d": 2,
    "upsample_trilinear3d": 3,
    "upsample_bicubic2d": 2,
    "_upsample_bilinear2d_aa": 2,
    "_upsample_bicubic2d_aa": 2,
}


@st.composite
def interpolations(draw, names=tuple(INTERPOLATIONS)):
    name = draw(st.sampled_from(names))
    shape = draw(shapes(INTERPOLATIONS[name], unbatched=False))
    factors = [draw(st.sampled_from([1, 2, 0.5, 1.25]) | st.floats(0.1, 3)) for _ in shape[2:]]
    size = [max(math.floor(n * factor), 1) for n, factor in zip(shape[2:], factors, strict=True)]
    scales = [factor if draw(flags) else None for factor in factors]
    return Call(name, shape, (size, draw(flags), *scales), FLOATS)


@st.composite
def grid_samplings(draw):
    axes = draw(st.integers(2, 3))
    shape, points = draw(shapes(axes, unbatched=False)), draw(shapes(axes))[-axes:]
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    # Sixty-fourths are exact in every dtype, and many land on edges and ties.
    grid = torch.randint(-100, 101, (shape[0], *points, axes), generator=generator) / 64
    mode = draw(st.integers(0, 2 if axes == 2 or torch.__version__ >= "2.15" else 1))
    options = grid, mode, draw(st.integers(0, 2)), draw(flags)
    return Call(f"grid_sampler_{axes}d", shape, options, FLOATS)


@st.composite
def windows(draw, sizes, *, dilated):
    """Lists of kernel sizes, strides, paddings and dilations. No window misses the input."""
    kernel = [draw(st.integers(1, min(size, 5))) for size in sizes]
    most = [min((n - 1) // max(k - 1, 1), 3) * dilated for n, k in zip(sizes, kernel, strict=True)]
    return (
        kernel,
        [draw(st.integers(1, 3)) for _ in sizes],
        [draw(st.integers(0, k // 2)) for k in kernel],
        [draw(st.integers(1, max(limit, 1))) for limit in most],
    )


@st.composite
def pools(draw):
    axes, kind = draw(st.integers(2, 3)), draw(st.sampled_from(["max", "avg"]))
    shape = draw(shapes(axes))
    if draw(flags):
        size = [draw(st.integers(1, n + 2)) for n in shape[-axes:]]
        return Call(f"{'_' * (kind == 'avg')}adaptive_{kind}_pool{axes}d", shape, (size,), FLOATS)
    *lists, dilation = draw(windows(shape[-axes:], dilated=True))
    if kind == "max":
        options = *lists, dilation, draw(flags)
        return Call(f"max_pool{axes}d_with_indices", shape, options, FLOATS + INTEGERS)
    options = *lists, draw(flags), draw(flags), draw(st.sampled_from([None, None, 4, -3]))
    return Call(f"avg_pool{axes}d", shape, options, [*FLOATS, torch.int64])


@st.composite
def rearrangements(draw):
    kind = draw(st.sampled_from(["reflection", "replication", "im2col", "shuffle"]))
    dtypes = [*FLOATS, torch.complex64]
    if kind == "im2col":
        shape = draw(shapes(2))
        kernel, stride, padding, dilation = draw(windows(shape[-2:], dilated=True))
        return Call(kind, shape, (kernel, dilation, padding, stride), dtypes)
    if kind == "shuffle":
        name = draw(st.sampled_from(["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"]))
        (n, c, h, w), r = draw(shapes(2, unbatched=False)), draw(st.integers(1, 4))
        shape = [n, c, h * r, w * r] if "un" in name else [n, c * r * r, h, w]
        return Call(name, shape, (r,), dtypes + INTEGERS)
    axes = draw(st.integers(1, 3))
    shape = draw(shapes(axes))
    padding = [
        draw(st.integers(-((n - 1) // 2), min(n - 1, 5)))
        for n in shape[: -axes - 1 : -1]
        for _ in "lr"
    ]
    return Call(f"{kind}_pad{axes}d", shape, (padding,), dtypes + INTEGERS)


calls = interpolations() | grid_samplings() | pools() | rearrangements()
