"""Train a 3-D U-Net and a 1-D generator with Adam, without and with fatwood."""

import statistics
import time
from collections.abc import Callable

import fatwood
import torch
from tabulate import tabulate
from workloads import Optimizer, Step, unet3d_train, vocoder_train

STEPS = 8
MODELS: dict[str, Callable[[Optimizer], Step]] = {
    "3-D U-Net": unet3d_train,
    "1-D generator": vocoder_train,
}


def train(build: Callable[[Optimizer], Step]) -> tuple[float, float, float]:
    """Return the median milliseconds of a step, the first loss and the last."""
    torch.manual_seed(0)
    step = build(torch.optim.Adam)
    times, losses = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step().item())
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3, losses[0], losses[-1]


def main() -> None:
    print(f"{STEPS} steps on {torch.get_num_threads()} threads, PyTorch {torch.__version__}\n")
    stock = {name: train(build) for name, build in MODELS.items()}
    fatwood.enable()
    rows = []
    for name, build in MODELS.items():
        for side, (step, *losses) in (("stock", stock[name]), ("fatwood", train(build))):
            rows.append((name, side, step, stock[name][0] / step, *losses))
    headers = ("model", "on", "step ms", "speed-up", "first loss", "last loss")
    print(tabulate(rows, headers, floatfmt=("", "", ".1f", ".2f", ".6f", ".6f")), end="\n\n")
    calls = [(name, *count) for name, tiers in fatwood.stats().items() for count in tiers.items()]
    print(tabulate(calls, ("operator", "tier", "calls")))


if __name__ == "__main__":
    main()
