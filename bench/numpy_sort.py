"""Time sorting beside NumPy, which uses one thread.

torch.sort gives values and indices, so its match is argsort. fatwood's is always stable.
"""

import argparse
from functools import partial

import fatwood
import numpy as np
import torch
from fatwood._bench.inputs import label
from fatwood._bench.timing import median_seconds
from tabulate import tabulate


def measure(x: torch.Tensor) -> list[float]:
    """Return the seconds of stock, NumPy's three sorts, and fatwood."""
    array = x.numpy()
    calls = [
        partial(np.argsort, array, kind="stable"),
        partial(np.argsort, array),
        partial(np.sort, array),
    ]
    times = [median_seconds(x.sort, 0.1), *(median_seconds(call, 0.1) for call in calls)]
    with fatwood.enable():
        return [*times, median_seconds(x.sort, 0.1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    fatwood.enable(only=[])
    rows = []
    for dtype in (torch.float32, torch.float64, torch.int64):
        for shape in ((1000000,), (256, 1024), (16384, 8)):
            x = (torch.randn(shape) * 1e5).to(dtype)
            *others, ours = map(min, zip(*(measure(x) for _ in range(rounds)), strict=True))
            rows.append((f"{shape} {label(dtype)}", ours * 1e3, *(t / ours for t in others)))
    headers = ("", "fatwood ms", "vs stock", "vs stable argsort", "vs argsort", "vs values alone")
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
