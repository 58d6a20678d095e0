"""Whole-model workloads in plain PyTorch. Each builder returns a function that runs one step."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], Tensor]
Optimizer = Callable[..., torch.optim.Optimizer]


def trainer(model: nn.Module, loss: Step, optimizer: Optimizer = torch.optim.AdamW) -> Step:
    opt = optimizer(model.parameters(), lr=1e-4)

    def step() -> Tensor:
        opt.zero_grad()
        value = loss()
        torch.autograd.backward(value)
        opt.step()
        return value.detach()

    return step


def inference(model: nn.Module, *inputs: Tensor) -> Step:
    model.eval()

    def step() -> Tensor:
        with torch.inference_mode():
            return model(*inputs).float().square().mean()

    return step


class UNet3d(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (8, 16, 32), classes: int = 3) -> None:
        super().__init__()

        def block(i: int, o: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv3d(i, o, 3, padding=1), nn.InstanceNorm3d(o, affine=True), nn.LeakyReLU()
            )

        self.down = nn.ModuleList(block(i, o) for i, o in pairwise((1, *widths)))
        self.up = nn.ModuleList(block(i + o, o) for i, o in pairwise(widths[::-1]))
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level, block in enumerate(self.down):
            x = block(F.max_pool3d(x, 2) if level else x)
            skips.append(x)
        for block, skip, mode in zip(self.up, skips[-2::-1], ("nearest", "trilinear"), strict=True):
            x = block(torch.cat([F.interpolate(x, scale_factor=2, mode=mode), skip], 1))
        return self.head(x)


def unet3d_train() -> Step:
    """Volumetric segmentation with a soft Dice loss."""
    model = UNet3d()
    x = torch.randn(2, 1, 64, 64, 64)
    y = (torch.rand(2, 3, 64, 64, 64) > 0.7).float()

    def loss() -> Tensor:
        p = model(x).sigmoid()
        return 1 - (2 * (p * y).sum((2, 3, 4)) / (p + y).sum((2, 3, 4))).mean()

    return trainer(model, loss)


class Pyramid(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 21) -> None:
        super().__init__()

        def stage(i: int, o: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(i, o, 3, 2, 1, bias=False),
                nn.BatchNorm2d(o),
                nn.ReLU(),
                nn.Conv2d(o, o, 3, 1, 1, groups=o, bias=False),
                nn.BatchNorm2d(o),
                nn.Hardswish(),
            )

        self.stages = nn.ModuleList(stage(i, o) for i, o in pairwise((3, *widths)))
        self.lateral = nn.ModuleList(nn.Conv2d(w, 64, 1) for w in widths[1:])
        self.head = nn.Conv2d(3 * 64, classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, maps = image, []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        size = maps[1].shape[2:]
        x = torch.cat(
            [
                F.interpolate(c(m), size, mode="bilinear")
                for c, m in zip(self.lateral, maps[1:], strict=True)
            ],
            1,
        )
        return F.interpolate(self.head(x), image.shape[2:], mode="bilinear")


def segment2d_train() -> Step:
    """Semantic segmentation: a mobile encoder, a pyramid head, a loss per pixel."""
    model = Pyramid()
    x = torch.randn(4, 3, 384, 384)
    y = torch.randint(21, (4, 384, 384))
    return trainer(model, lambda: F.cross_entropy(model(x), y))


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def resnet_train() -> Step:
    """Image classification with SGD: mostly convolution, so the least to gain."""

    def conv(i: int, o: int, stride: int = 1) -> tuple[nn.Module, ...]:
        return nn.Conv2d(i, o, 3, stride, 1, bias=False), nn.BatchNorm2d(o), nn.ReLU()

    layers: list[nn.Module] = [
        nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    ]
    for i, o in ((64, 64), (64, 128), (128, 256)):
        layers += [*conv(i, o, o // i), Residual(*conv(o, o), *conv(o, o))]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100))
    x, y = torch.randn(8, 3, 224, 224), torch.randint(100, (8,))
    return trainer(model, lambda: F.cross_entropy(model(x), y), torch.optim.SGD)


def transformer_train() -> Step:
    """A four-layer language model with dropout, a 32,000-word vocabulary and AdamW."""
    layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.1, "gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = nn.Sequential(
        nn.Embedding(32000, 256), encoder, nn.LayerNorm(256), nn.Linear(256, 32000)
    )
    x, y = torch.randint(32000, (2, 4, 128))
    return trainer(model, lambda: F.cross_entropy(model(x).flatten(0, 1), y.flatten()))


def decoder_infer() -> Step:
    """The image decoder of a diffusion model, in bfloat16."""
    layers: list[nn.Module] = [nn.Conv2d(4, 128, 3, padding=1)]
    for i, o in ((128, 64), (64, 32), (32, 32)):
        layers += [Residual(nn.GroupNorm(32, i), nn.SiLU(), nn.Conv2d(i, i, 3, padding=1))]
        layers += [nn.Upsample(scale_factor=2, mode="nearest"), nn.Conv2d(i, o, 3, padding=1)]
    model = nn.Sequential(
        *layers, nn.GroupNorm(32, 32), nn.SiLU(), nn.Conv2d(32, 3, 3, padding=1)
    ).bfloat16()
    return inference(model, torch.randn(1, 4, 64, 64).bfloat16())


def vocoder_train() -> Step:
    """A gated 1-D generator that upsamples a spectrogram to a waveform."""
    layers: list[nn.Module] = [nn.Conv1d(80, 64, 7, padding=3)]
    for i, o, factor in ((64, 32, 8), (32, 16, 8), (16, 8, 4)):
        layers += [nn.Upsample(scale_factor=factor, mode="nearest-exact"), nn.ReflectionPad1d(1)]
        layers += [nn.Conv1d(i, 2 * o, 3), nn.GLU(1)]
    model = nn.Sequential(*layers, nn.Conv1d(8, 1, 7, padding=3), nn.Tanh())
    x, y = torch.randn(8, 80, 128), torch.randn(8, 1, 128 * 256)
    return trainer(model, lambda: F.l1_loss(model(x), y))


def adamw_ema_step() -> Step:
    """One default AdamW step and a moving average over 40 million weights in 150 tensors."""
    shapes = (
        [(30000, 512)] + [(512, 1536), (512, 512), (2048, 512), (512, 2048)] * 8 + [(512,)] * 117
    )
    params = [nn.Parameter(torch.randn(s)) for s in shapes]
    average = [p.detach().clone() for p in params]
    for p in params:
        p.grad = torch.randn(p.shape)
    opt = torch.optim.AdamW(params)

    def step() -> Tensor:
        nn.utils.clip_grad_norm_(params, 1.0)
        opt.step()
        with torch.no_grad():
            for a, p in zip(average, params, strict=True):
                a.lerp_(p, 0.01)
        return average[1].square().mean()

    return step


def small_mlp_train() -> Step:
    """Tiny tensors, as in reinforcement learning: the cost of a call is all there is."""
    model = nn.Sequential(
        nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Sigmoid(), nn.Linear(64, 4)
    )
    x, y = torch.randn(32, 16), torch.randn(32, 4)
    return trainer(model, lambda: F.mse_loss(model(x), y))


WORKLOADS: dict[str, Callable[[], Step]] = {
    f.__name__: f
    for f in (
        unet3d_train,
        segment2d_train,
        resnet_train,
        transformer_train,
        decoder_infer,
        vocoder_train,
        adamw_ema_step,
        small_mlp_train,
    )
}
