"""Time one step of whole models on fatwood, and on what a user might try instead.

Each measurement has a process of its own, so that its peak memory and page faults are its own.
"""

import argparse
import ctypes.util
import importlib
import os
import resource
import statistics
from pathlib import Path
from unittest import mock

import fatwood
import torch
from chart import draw_speedups
from fatwood._bench.timing import in_fresh_process, median_seconds
from tabulate import tabulate
from workloads import WORKLOADS

SIDES = {
    "stock": "stock",
    "tcmalloc": "stock with tcmalloc",
    "inductor": "torch.compile",
    "zentorch": "torch.compile with zentorch",
    "pool": "fatwood's pool alone",
    "fatwood": "fatwood",
}


def measure(name: str, side: str) -> tuple[float, int]:
    """Return the seconds of a step and the process's peak memory."""
    if side in ("pool", "fatwood"):
        fatwood.enable(only=[] if side == "pool" else None)
    if side == "zentorch":
        importlib.import_module(side)
    torch.manual_seed(0)
    step = WORKLOADS[name]()
    if side in ("inductor", "zentorch"):
        step = torch.compile(step, backend=side)
        # The optimizer's first step makes its state, and so the second compiles again.
        step()
    return median_seconds(step, 1.0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_apart(name: str, side: str) -> tuple[float, int]:
    preload = {}
    if side == "tcmalloc":
        library = ctypes.util.find_library("tcmalloc_minimal")
        if not library:
            raise SystemExit("tcmalloc is not installed: on Debian it is libtcmalloc-minimal4")
        preload["LD_PRELOAD"] = library
    with mock.patch.dict(os.environ, preload):
        return in_fresh_process(measure, name, side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="+", default=[], choices=WORKLOADS, metavar="MODEL")
    parser.add_argument("--beside", nargs="*", default=["pool"], choices=list(SIDES)[1:-1])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-ups there")
    options = parser.parse_args()
    sides = ["stock", *options.beside, "fatwood"]
    rows, gains = [], {}
    for name in (name for name in WORKLOADS if name not in options.skip):
        rounds = [[measure_apart(name, side) for side in sides] for _ in range(options.rounds)]
        (stock, stock_peak), *others = map(min, zip(*rounds, strict=True))
        gains[name] = [stock / seconds for seconds, _ in others]
        rows.append([name, stock * 1e3, *gains[name], others[-1][1] / stock_peak])
    means = list(map(statistics.geometric_mean, zip(*gains.values(), strict=True)))
    rows.append(["geometric mean", None, *means])
    labels = [SIDES[side] for side in sides[1:]]
    print(tabulate(rows, ["model", "stock ms", *labels, "its peak memory"], floatfmt=".2f"))
    if options.plot:
        draw_speedups(options.plot, labels, gains | {"geometric mean": means})


if __name__ == "__main__":
    main()
