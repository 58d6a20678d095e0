"""Time every distinct convolution of some published models beside stock, and list the worst.

It needs timm and torchvision.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import fatwood
import timm
import torch
import torchvision
from fatwood._bench.convolution_cases import Layer
from fatwood._bench.timing import median_seconds
from tabulate import tabulate

TIMM = (
    *("resnet50", "resnext50_32x4d", "regnety_008", "densenet121", "inception_v3"),
    *("mobilenetv3_large_100", "efficientnet_b0", "convnext_tiny", "mobilevit_s"),
)
TORCHVISION = ("alexnet", "squeezenet1_1", "shufflenet_v2_x1_0", "vgg11", "r3d_18")


def layers_of(name: str, batch: int) -> Iterator[Layer]:
    found = []

    def note(layer: torch.nn.Conv2d, inputs: tuple[torch.Tensor]) -> None:
        window = layer.kernel_size, layer.stride
        geometry: tuple[Any, ...] = *window, layer.groups, layer.dilation, layer.padding
        found.append(Layer(tuple(inputs[0].shape), layer.out_channels, *geometry))

    with torch.device("meta"):
        model = (timm.create_model if name in TIMM else torchvision.models.get_model)(name).eval()
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
                module.register_forward_pre_hook(note)
        model(torch.empty(batch, 3, *((8, 56, 56) if "3d" in name else (224, 224))))
    yield from found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--worst", type=int, default=20, help="how many to list")
    options = parser.parse_args()
    layers = (layer for name in TIMM + TORCHVISION for layer in layers_of(name, options.batch))
    rows = []
    for layer in dict.fromkeys(layers):
        name = (
            f"{layer.shape} to {layer.outputs}, {layer.kernel} by {layer.stride} in {layer.groups}"
        )
        for tag, function, arguments in layer.cases(name, last=options.channels_last):
            times = []
            # Stock keeps the pool, and so pays no page faults either.
            for is_stock in (True, False) * 2:
                fatwood.enable(only=[] if is_stock else None)
                times.append(median_seconds(partial(function, *arguments), 0.002))
            stock, ours = min(times[::2]), min(times[1::2])
            rows.append((stock / ours, tag, stock * 1e6, ours * 1e6))
    rows.sort()
    print(
        tabulate(rows[: options.worst], ("speed-up", "", "stock us", "fatwood us"), floatfmt=".2f")
    )
    gains = [row[0] for row in rows]
    print(
        f"{len(rows)} calls: {statistics.geometric_mean(gains):.2f}x stock (geometric mean), "
        f"{sum(gain < 0.9 for gain in gains)} under 0.9x"
    )


if __name__ == "__main__":
    main()
