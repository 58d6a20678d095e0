"""Time the cases of `fatwood bench` at about ten times their usual size, on fatwood alone.

A case's growth is that of its time over that of its data. Leaving the cache raises everyone's, so
the floor's is shown beside it. Left out are tiny calls, whole optimizer steps, and
products, whose work outgrows their data.
"""

import statistics
from functools import partial

import fatwood
import torch
from fatwood._bench import FAMILIES, cases_of
from fatwood._bench.inputs import Case, bytes_moved, floor_call
from fatwood._bench.timing import median_seconds
from tabulate import tabulate

LEFT_OUT = ("calls", "small", "matmul", "optimizers")


def measure(case: Case) -> tuple[int, float, float]:
    """Return the bytes, and the seconds per byte of the case and of the floor."""
    moved = bytes_moved(case)
    with fatwood.enable():
        ours = median_seconds(partial(case[1], *case[2]), 0.02)
    return moved, ours / moved, median_seconds(floor_call(moved), 0.005) / moved


def main() -> None:
    fatwood.enable(only=[])
    torch.manual_seed(0)
    rows = []
    for family in (name for name in FAMILIES if name not in LEFT_OUT):
        growths = []
        for usual, large in zip(cases_of(family, 1), cases_of(family, 10**0.5), strict=False):
            data, time, floor = (b / a for a, b in zip(measure(usual), measure(large), strict=True))
            if data > 3:
                growths.append((time, floor, data, large[0]))
        times, floors, *_ = zip(*growths, strict=True)
        means = map(statistics.geometric_mean, (times, floors))
        rows.append((family, *means, *max(growths, key=lambda each: each[0] / each[1])))
    headers = ("family", "growth", "the floor's", "worst", "its floor's", "its data", "case")
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
