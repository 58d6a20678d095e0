"""Run whole models on the fatwood device beside the CPU under enable(): their losses and times.

Exits with 1 if a loss differs.
"""

import argparse
import math
import sys
from pathlib import Path

import fatwood
import torch
from fatwood._bench.timing import in_fresh_process, median_seconds
from tabulate import tabulate
from workloads import WORKLOADS


def measure(name: str, device: str, backend: Path | None) -> tuple[float, list[float]]:
    """Return the seconds of a step, and the losses of the first three."""
    if device == "cpu":
        fatwood.enable()
    else:
        fatwood.register_device(backend)
    torch.manual_seed(0)
    with torch.device(device):
        step = WORKLOADS[name]()
    losses = [step().item() for _ in range(3)]
    return median_seconds(lambda: step().item(), 1.5), losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", type=Path, metavar="PATH", help="not the built-in one")
    parser.add_argument("--only", nargs="+", default=WORKLOADS, choices=WORKLOADS, metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for name in options.only:
        rounds = [
            [in_fresh_process(measure, name, side, options.backend) for side in ("cpu", "fatwood")]
            for _ in range(options.rounds)
        ]
        (cpu, wanted), (device, losses) = map(min, zip(*rounds, strict=True))
        same = all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(losses, wanted, strict=True))
        rows.append([name, cpu * 1e3, device * 1e3, device / cpu, "same" if same else losses])
    print(tabulate(rows, ["model", "enable() ms", "device ms", "ratio", "losses"], floatfmt=".2f"))
    sys.exit(any(row[-1] != "same" for row in rows))


if __name__ == "__main__":
    main()
