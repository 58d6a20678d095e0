"""Time image resizing beside OpenCV, on the same number of threads and the same HWC memory.

OpenCV does not antialias with a filter, so its area average stands beside the antialiased cases.
"""

import argparse
from functools import partial

import cv2
import fatwood
import torch
import torch.nn.functional as F
from fatwood._bench.timing import median_seconds
from tabulate import tabulate

MODES = {
    "bilinear": ("bilinear", False, cv2.INTER_LINEAR),
    "bicubic": ("bicubic", False, cv2.INTER_CUBIC),
    "bilinear antialiased": ("bilinear", True, cv2.INTER_AREA),
}
SIZES = [((1080, 1920), (224, 224)), ((360, 640), (224, 224)), ((360, 640), (810, 1440))]


def measure(image: torch.Tensor, size: tuple[int, int], name: str, rounds: int) -> list[float]:
    """Return the microseconds that stock, OpenCV and fatwood take."""
    mode, antialias, flag = MODES[name]
    batch = image[None].permute(0, 3, 1, 2)
    resize = partial(F.interpolate, batch, size, mode=mode, antialias=antialias)
    result = cv2.resize(image.numpy(), size[::-1], interpolation=flag)
    opencv = partial(cv2.resize, image.numpy(), size[::-1], result, interpolation=flag)
    times = []
    for _ in range(rounds):
        others = median_seconds(resize, 0.05), median_seconds(opencv, 0.1)
        with fatwood.enable():
            times.append((*others, median_seconds(resize, 0.05)))
    return [min(column) * 1e6 for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    cv2.setNumThreads(torch.get_num_threads())
    fatwood.enable(only=[])
    rows = []
    for dtype in (torch.uint8, torch.float32):
        for shape, size in SIZES:
            image = torch.randint(0, 256, (*shape, 3)).to(dtype)
            for name in list(MODES)[: 2 + (size < shape)]:
                stock, opencv, ours = measure(image, size, name, rounds)
                rows.append(
                    (f"{name} {shape} to {size} {dtype}", stock, opencv, ours, opencv / ours)
                )
    headers = ("", "stock us", "OpenCV us", "fatwood us", "vs OpenCV")
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
