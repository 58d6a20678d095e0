"""Time the CUDA back end beside stock and a device-to-device copy of as many bytes.

Exits with 1 if a target is missed.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial

import fatwood
import torch
from fatwood._samples import tensors_in
from gpu_cases import Case, all_cases
from tabulate import tabulate

BATCH, BUDGET = 20, 0.02


@dataclass
class Timing:
    group: str
    case: str
    dtype: str
    tier: str
    stock_us: float
    fatwood_us: float
    speedup: float
    of_copy: float


def seconds(call: Callable[[], object]) -> float:
    """Return the median time of a call, in batches that end when the GPU has finished."""
    call()
    torch.cuda.synchronize()
    times: list[float] = []
    while sum(times) < BUDGET:
        start = time.perf_counter()
        for _ in range(BATCH):
            call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / BATCH


def measure(dtype: torch.dtype, case: Case, stock: float) -> Timing:
    group, label, function, arguments = case
    call = partial(function, *arguments)
    fatwood.reset_stats()
    result = call()
    tier = "cuda" if any("cuda" in tiers for tiers in fatwood.stats().values()) else "torch"
    if "backward" in label and not all(map(torch.equal, tensors_in(result), tensors_in(call()))):
        sys.exit(f"{label} differs from run to run")
    ours = seconds(call)
    moved = sum(x.nbytes for x in tensors_in((result, arguments)))
    # PyTorch gives a copy of bytes to the driver.
    source, target = (torch.empty(moved // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    copy = seconds(partial(target.copy_, source.random_()))
    name = str(dtype).removeprefix("torch.")
    return Timing(group, label, name, tier, stock * 1e6, ours * 1e6, stock / ours, ours / copy)


def main() -> None:
    try:
        fatwood.enable(device="cuda", only=[])
    except RuntimeError as error:
        sys.exit(str(error))
    # Stock goes first, since a kernel that has been installed stays in the path of its calls.
    stock = [
        seconds(partial(function, *arguments))
        for _, (*_, function, arguments) in all_cases(stock=True)
    ]
    fatwood.enable(device="cuda")
    rows = [measure(*case, time) for case, time in zip(all_cases(stock=False), stock, strict=True)]
    headers = ["group", "case", "dtype", "tier", "stock us", "fatwood us", "speed-up", "of copy"]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(tabulate(map(astuple, rows), headers, floatfmt=".2f"))
    slowest = min(row.speedup for row in rows)
    furthest = max(row.of_copy for row in rows if row.group in ("pointwise", "nearest", "fused"))
    mean = statistics.geometric_mean(
        row.speedup for row in rows if row.group in ("resampling", "nearest")
    )
    print(f"Pointwise, nearest and fused: at most {furthest:.2f}x the copy's time (target 1.2)")
    print(f"Resampling: {mean:.2f}x stock (target 2). Worst case: {slowest:.2f}x (target 1)")
    sys.exit(furthest > 1.2 or mean < 2 or slowest < 1)


if __name__ == "__main__":
    main()
