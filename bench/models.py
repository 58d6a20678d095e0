"""Time one step of whole models: stock, with fatwood's memory pool alone, and with all of fatwood.

Each measurement has a process of its own, so that its peak memory and page faults are its own.
"""

import argparse
import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor

import fatwood
import torch
from tabulate import tabulate
from timing import median_seconds
from workloads import WORKLOADS

SIDES = ("stock", "pool", "fatwood")


def measure(name: str, side: str) -> tuple[float, int]:
    """Return the seconds of a step and the process's peak memory."""
    if side != "stock":
        fatwood.enable(only=[] if side == "pool" else None)
    torch.manual_seed(0)
    seconds = median_seconds(WORKLOADS[name](), 1.0)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_apart(name: str, side: str) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, name, side).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="+", default=[], choices=WORKLOADS, metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for name in (name for name in WORKLOADS if name not in options.skip):
        rounds = [[measure_apart(name, side) for side in SIDES] for _ in range(options.rounds)]
        (stock, stock_peak), (pool, _), (ours, peak) = map(min, zip(*rounds, strict=True))
        rows.append((name, stock * 1e3, ours * 1e3, stock / pool, stock / ours, peak / stock_peak))
    headers = ("model", "stock ms", "fatwood ms", "pool alone", "speed-up", "peak memory")
    print(tabulate(rows, headers, floatfmt=".2f"))
    pool = statistics.geometric_mean(row[3] for row in rows)
    ours = statistics.geometric_mean(row[4] for row in rows)
    print(f"models: {ours:.2f}x stock, and {pool:.2f}x from the pool alone (geometric means)")


if __name__ == "__main__":
    main()
