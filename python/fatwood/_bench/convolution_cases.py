"""Convolutions: the result and both gradients of each kind of layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from fatwood._bench.inputs import BF16, F32, Case, Counted, Extent, aten, label, rand

Sizes = int | Sequence[int]


@dataclass(frozen=True)
class Layer:
    shape: Sequence[int]  # Of the input.
    outputs: int
    kernel: Sizes
    stride: Sizes = 1
    groups: int = 1
    dilation: Sizes = 1
    padding: Sizes | None = None  # By default half of the window.
    transposed: bool = False

    def cases(self, name: str, dtype: torch.dtype = F32, last: bool = False) -> Iterator[Case]:
        def each(sizes: Sizes) -> list[int]:
            return [sizes] * (len(self.shape) - 2) if isinstance(sizes, int) else list(sizes)

        kernel, dilation = each(self.kernel), each(self.dilation)
        half = [(taps - 1) * step // 2 for taps, step in zip(kernel, dilation, strict=True)]
        padding = each(half if self.padding is None else self.padding)
        geometry = each(self.stride), padding, dilation, self.transposed, each(0), self.groups
        first, second = (self.outputs, self.shape[1])[:: -1 if self.transposed else 1]
        x = rand(*self.shape, dtype=dtype, last=last)
        weight = rand(first, second // self.groups, *kernel, dtype=dtype, last=last)
        forward = x, weight, rand(self.outputs, dtype=dtype), *geometry
        result = aten.convolution(x.to("meta"), weight.to("meta"), None, *geometry)
        grad = rand(*result.shape, dtype=dtype, last=last)
        flops = 2 * (x if self.transposed else grad).numel() * weight[0].numel()
        tag = f"{name} {label(dtype, last)}"
        yield tag, Counted(aten.convolution.default, flops), forward
        backward = Counted(aten.convolution_backward.default, flops)
        for part, mask in ("input", [True, False, False]), ("weight", [False, True, False]):
            yield f"{tag}, {part} gradient", backward, (grad, x, weight, None, *geometry, mask)


def convolution(n: Extent) -> Iterator[Case]:
    def image(batch: int, channels: int, side: int, axes: int = 2) -> list[int]:
        return [batch, channels, *[n(side)] * axes]

    common = {
        "3x3": Layer(image(4, 64, 56), 64, 3),
        "3x3 stride 2": Layer(image(4, 64, 56), 128, 3, 2),
        "1x1 expand": Layer(image(4, 24, 56), 144, 1),
        "1x1 deep": Layer(image(4, 1024, 14), 256, 1),
        "depthwise 3x3": Layer(image(4, 144, 56), 144, 3, groups=144),
        "depthwise 5x5 stride 2": Layer(image(4, 240, 28), 240, 5, 2, groups=240),
    }
    others = {
        "stem 7x7": Layer(image(4, 3, 224), 64, 7, 2),
        "patches": Layer(image(1, 3, 224), 384, 16, 16, padding=0),
        "3x3 deep": Layer(image(8, 256, 14), 256, 3),
        "3x3 of one small image": Layer(image(1, 512, 7), 512, 3),
        "3x3 dilated": Layer(image(2, 64, 64), 64, 3, dilation=4),
        "5x5": Layer(image(4, 48, 35), 64, 5),
        "1x1 stride 2": Layer(image(4, 256, 28), 512, 1, 2),
        "depthwise 7x7": Layer(image(4, 384, 14), 384, 7, groups=384),
        "grouped 3x3": Layer(image(4, 128, 28), 128, 3, groups=32),
        "blur": Layer(image(4, 3, 256), 3, 5, groups=3),
        "to an image": Layer(image(1, 32, 256), 3, 3),
        "transposed 4x4": Layer(image(4, 128, 32), 64, 4, 2, transposed=True),
        "transposed 3-D": Layer(image(1, 32, 24, 3), 16, 2, 2, transposed=True),
        "3-D": Layer(image(1, 32, 24, 3), 32, 3),
        "3-D few channels": Layer(image(1, 24, 48, 3), 8, 3),
        "1-D wide": Layer(image(4, 128, 1024, 1), 128, 7),
        "1-D to a waveform": Layer(image(8, 8, 16384, 1), 1, 7),
        "tiny": Layer([1, 4, 8, 8], 4, 3),
    }
    for name, layer in (common | others).items():
        yield from layer.cases(name)
    for name, layer in common.items():
        yield from layer.cases(name, last=True)
    # Without oneDNN, stock takes seconds over large ones.
    for dtype in torch.float64, BF16:
        yield from Layer(image(1, 32, 28), 32, 3).cases("3x3", dtype)
    yield from Layer(image(4, 1, 128), 1, 3).cases("stencil", torch.float64)
