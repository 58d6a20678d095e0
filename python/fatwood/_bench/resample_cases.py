"""Speed cases for interpolation and grid sampling."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from fatwood._bench.inputs import BF16, Case, Extent, aten, describe, rand, varieties


def interpolate(mode: str, x: torch.Tensor, size: list[int]) -> Iterator[Case]:
    """Yield a forward case and, where there is one, its backward."""
    name = f"{'_' * mode.endswith('_aa')}upsample_{mode}"
    sizes = f"{describe(x)} to {'x'.join(map(str, size))}"
    yield f"{mode} {sizes}", getattr(aten, name).default, (x, size, False)
    if x.is_floating_point():
        grad = rand(*x.shape[:2], *size, dtype=x.dtype, last=not x.is_contiguous())
        backward = getattr(aten, f"{name}_backward").default
        yield f"{mode} backward {sizes}", backward, (grad, size, list(x.shape), False)


def interpolation(n: Extent) -> Iterator[Case]:
    """Whole and fractional ratios, up and down, over long and short axes."""
    plane, photo = [2, 32, n(64), n(64)], [1, 3, n(1080), n(1920)]
    shapes = [
        ("bilinear2d", plane, [n(128), n(128)]),
        ("bilinear2d", plane, [n(83), n(91)]),
        ("bilinear2d", [2, 32, n(128), n(128)], [n(47), n(53)]),
        ("bilinear2d", [2, 21, n(32), n(32)], [n(256), n(256)]),
        ("bilinear2d", [8, n(256), 7, 7], [14, 14]),
        ("bilinear2d", photo, [224, 224]),
        ("bicubic2d", plane, [n(128), n(128)]),
        ("bicubic2d", [1, 3, n(360), n(640)], [n(500), n(889)]),
        ("trilinear3d", [1, 16, n(24), n(24), n(24)], [n(48)] * 3),
        ("trilinear3d", [1, 2, n(64), n(64), n(64)], [n(45), n(83), n(83)]),
        ("linear1d", [8, 64, n(1024)], [n(1411)]),
        ("linear1d", [1, 1, n(160000)], [n(441000)]),
        ("linear1d", [1, 2, n(441000)], [n(16000)]),
    ]
    for mode, shape, size in shapes:
        for x in varieties(*shape):
            yield from interpolate(mode, x, size)
    for last in (False, True):
        for mode in ("bilinear2d_aa", "bicubic2d_aa"):
            for dtype in (torch.float32, torch.uint8):
                yield from interpolate(mode, rand(*photo, dtype=dtype, last=last), [224, 224])
        image = rand(1, 3, n(360), n(640), dtype=torch.uint8, last=last)
        yield from interpolate("bilinear2d", image, [224, 224])
        yield from interpolate("bicubic2d", image, [n(500), n(889)])


def grid_sample(x: torch.Tensor, mode: str, padding: str = "zeros") -> Iterator[Case]:
    """Yield a gentle warp of `x`, and its backward."""
    rank = x.dim() - 2
    matrix = (torch.eye(rank, rank + 1) * 0.9 + 0.05).expand(len(x), -1, -1)
    grid = F.affine_grid(matrix, list(x.shape), align_corners=False).to(x.dtype)
    modes, paddings = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]
    options = modes.index(mode), paddings.index(padding), False
    name, sizes = f"grid_sampler_{rank}d", f"{mode} {padding} {describe(x)}"
    yield f"{name} {sizes}", getattr(aten, name).default, (x, grid, *options)
    arguments = rand(*x.shape, dtype=x.dtype), x, grid, *options, [True, True]
    yield f"{name}_backward {sizes}", getattr(aten, f"{name}_backward").default, arguments


def grids(n: Extent) -> Iterator[Case]:
    """Warps of feature maps, images and volumes."""
    for shape in ([2, 32, n(64), n(64)], [1, 3, n(384), n(512)], [1, 1, n(64), n(64), n(64)]):
        for x in varieties(*shape):
            # In halves, stock's two-dimensional kernels can run out of bounds.
            if x.dim() == 5 or x.dtype != BF16:
                yield from grid_sample(x, "bilinear")
        yield from grid_sample(rand(*shape), "nearest", "border")
    yield from grid_sample(rand(1, 3, n(384), n(512)), "bicubic", "reflection")
    yield from grid_sample(rand(2, 16, n(24), n(24), n(24), dtype=BF16), "bilinear", "border")
