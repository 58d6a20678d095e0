"""Time single operators on fatwood's kernels and on PyTorch's, in turns, in one process.

Both sides use fatwood's memory pool, so that neither pays for page faults. The floor is torch.neg
over as many bytes as the case reads and writes.
"""

import argparse
import statistics
from functools import partial

import fatwood
import torch
from cases import GROUPS
from inputs import Case
from tabulate import tabulate
from timing import median_seconds


def measure(case: Case, rounds: int) -> tuple[str, str, float, float, float, float]:
    name, function, arguments = case
    call = partial(function, *arguments)
    results = call()
    tensors = (*arguments, *(results if isinstance(results, tuple) else (results,)))
    moved = sum(t.nbytes for t in tensors if torch.is_tensor(t))
    floor_call = partial(torch.neg, torch.ones(moved // 8), out=torch.ones(moved // 8))
    times = []
    fatwood.reset_stats()
    for _ in range(rounds):
        stock, floor = median_seconds(call, 0.01), median_seconds(floor_call, 0.005)
        with fatwood.enable():
            times.append((stock, median_seconds(call, 0.01), floor))
    stock, ours, floor = map(min, zip(*times, strict=True))
    tier = ", ".join({tier for tiers in fatwood.stats().values() for tier in tiers})
    return name, tier, stock * 1e6, ours * 1e6, stock / ours, ours / floor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--only", default="", help="only the cases whose name holds this text")
    parser.add_argument("--stretch", type=float, default=1.0, help="multiply the extents by this")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    fatwood.enable(only=[])
    for group in options.groups:
        cases = GROUPS[group](lambda extent: round(extent * options.stretch))
        rows = [measure(case, options.rounds) for case in cases if options.only in case[0]]
        if not rows:
            continue
        headers = (group, "tier", "stock us", "fatwood us", "speed-up", "of floor")
        print(tabulate(rows, headers, floatfmt=".2f"))
        gains, floors = [row[4] for row in rows], [row[5] for row in rows]
        print(
            f"{group}: {statistics.geometric_mean(gains):.2f}x stock and "
            f"{statistics.geometric_mean(floors):.1f}x the floor (geometric means), "
            f"worst {min(gains):.2f}x\n"
        )


if __name__ == "__main__":
    main()
