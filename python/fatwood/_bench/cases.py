"""Tiny calls, the headline cases, awkward layouts and nearest resampling."""

from collections.abc import Iterator

import torch

from fatwood._bench.inputs import BF16, F16, F32, Case, Extent, aten, label, rand
from fatwood._bench.resample_cases import grid_sample, interpolate
from fatwood._bench.window_cases import pad, pool, unfold


def nearest(x: torch.Tensor, size: list[int], exact: bool = False) -> tuple[Case, Case]:
    """Return a forward case and its backward."""
    name = f"{'_upsample_nearest_exact' if exact else 'upsample_nearest'}{len(size)}d"
    last = not x.is_contiguous()
    sizes = f"{'x'.join(map(str, x.shape))} to {'x'.join(map(str, size))} {label(x.dtype, last)}"
    grad = rand(*x.shape[:2], *size, dtype=x.dtype, last=last)
    backward = getattr(aten, f"{name}_backward").default
    return (
        (f"nearest {sizes}", getattr(aten, name).default, (x, size)),
        (f"nearest backward {sizes}", backward, (grad, size, list(x.shape))),
    )


def calls(n: Extent) -> Iterator[Case]:
    """Tiny tensors, where the cost of a call is all there is."""
    a, b, c = (rand(n(64)) for _ in range(3))
    yield "lerp", torch.lerp, (a, b, 0.3)
    yield "lerp_", torch.Tensor.lerp_, (a.clone(), a, c)
    yield "addcdiv", torch.addcdiv, (a, b, c)
    yield "addcmul rank 0", torch.addcmul, (rand(), rand(), rand())
    yield "addcmul broadcast", torch.addcmul, (rand(4, 5), rand(5), rand(4, 1))
    yield "sigmoid", torch.sigmoid, (rand(4, n(5)),)
    yield "sigmoid_backward", aten.sigmoid_backward.default, (a, b)
    yield from nearest(rand(1, 2, 2, 2, 2), [4, 4, 4])
    yield from nearest(rand(1, 2, 4), [8])
    image = rand(1, 4, 4, 4)
    yield from interpolate("bilinear2d", image, [8, 8])
    yield from grid_sample(image, "bilinear")
    yield from pool("max", image, 2, 2, 0)
    yield from pool("avg", image, 3, 1, 1)
    yield from pool("adaptive_avg", image, 3)
    yield from pad("reflection", image, 1)
    yield from unfold(image, 3, 1, 1)
    yield "pixel_shuffle", aten.pixel_shuffle.default, (image, 2)


def first(n: Extent) -> Iterator[Case]:
    """The headline cases of the first family, on a few megabytes each."""
    side, edge, length = n(1024), n(32), n(1024)
    for dtype in (F32, BF16, F16):
        a, b, c = (rand(side, side, dtype=dtype) for _ in range(3))
        images = tuple(rand(side // 2, side // 2, k, dtype=dtype) for k in (3, 3, 1))
        tag = label(dtype)
        yield f"lerp {tag}", torch.lerp, (a, b, c)
        yield f"lerp transposed {tag}", torch.lerp, (a, b.t(), 0.3)
        yield f"lerp alpha blend {tag}", torch.lerp, images
        yield f"addcdiv {tag}", torch.addcdiv, (a, b, c)
        yield f"sigmoid_backward {tag}", aten.sigmoid_backward.default, (a, b)
        for last in (False, True):
            yield nearest(rand(1, 16, edge, edge, edge, dtype=dtype, last=last), [2 * edge] * 3)[0]
        for out in (4 * length, length * 441 // 320):
            yield nearest(rand(8, 64, length, dtype=dtype), [out], exact=True)[1]


def layouts(n: Extent) -> Iterator[Case]:
    """Pointwise calls on awkward strides and dtypes, none of which may be slower than stock."""
    side = n(512)
    for dtype in (F32, torch.float64, BF16, torch.uint8, torch.int32, torch.int64, torch.complex64):
        tag = label(dtype)
        a, b, c = (rand(side, side, dtype=dtype) for _ in range(3))
        wide = [rand(side, 2 * side, dtype=dtype) for _ in range(3)]
        sparse = [rand(side // 4, 8 * side, dtype=dtype)[:, ::8] for _ in range(3)]
        operands = {
            "dense": (a, b, c),
            "mid-size": (a[:16], b[:16], c[:16]),
            "row and column": (a, b[0], c[:, :1]),
            "rank 0": (a, b, c[0, 0]),
            "every second": tuple(x[:, ::2] for x in wide),
            "every eighth": tuple(sparse),
            "short rows": tuple(
                x.view(-1, 8)[:, :5] for x in (a.flatten()[: side * side // 8 * 8],) * 3
            ),
            "rows of 100": tuple(x[:, : n(100)] for x in wide),
            "planes of 7x7": (
                rand(32, n(256), 7, 7, dtype=dtype),
                *(rand(n(256), 1, 1, dtype=dtype),) * 2,
            ),
            "channels-last 3": (
                rand(1, 3, side, side, dtype=dtype),
                rand(1, 3, side, side, dtype=dtype, last=True),
                c[0, 0],
            ),
            "small axes": (
                rand(side * 16, 3, 3, dtype=dtype),
                *(rand(side * 16, 1, 3, dtype=dtype),) * 2,
            ),
            "with int16": (a, rand(side, side, dtype=torch.int16), c),
        }
        for name, arguments in operands.items():
            yield f"addcmul {name} {tag}", torch.addcmul, arguments
        strided = wide[0][:, ::2]
        yield f"addcmul_ every second {tag}", torch.Tensor.addcmul_, (strided, b * 0, c)
        if not dtype.is_complex:
            yield f"sigmoid {tag}", torch.sigmoid, (a,)


def resampling(n: Extent) -> Iterator[Case]:
    """Nearest resampling up and down, over long and short axes, in both layouts."""
    shapes = [
        ([2, 32, n(64), n(64)], [n(128), n(128)]),
        ([2, 32, n(64), n(64)], [n(83), n(91)]),
        ([2, 32, n(128), n(128)], [n(64), n(64)]),
        ([1, 3, n(1080), n(1920)], [224, 224]),
        ([1, 3, n(256), n(256)], [n(512), n(512)]),
        ([8, n(256), 7, 7], [14, 14]),
        ([8, n(256), 1, 1], [16, 16]),
        ([1, 8, n(24), n(24), n(24)], [n(48)] * 3),
        ([1, 1, n(160000)], [n(441000)]),
        ([1, 1, n(441000)], [n(16000)]),
        ([n(4096), 8, 4], [8]),
    ]
    for dtype in (F32, BF16):
        for shape, size in shapes:
            for last in (False, True)[: 1 + (shape[1] > 1 and shape[-1] > 1)]:
                yield from nearest(rand(*shape, dtype=dtype, last=last), size)
    for last in (False, True):
        yield nearest(rand(1, 3, n(256), n(256), dtype=torch.uint8, last=last), [n(600)] * 2)[0]
