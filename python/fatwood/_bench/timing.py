"""The clock that the benchmarks share."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

# A call that takes this long is timed once.
LONG_SECONDS = 20


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def median_seconds(function: Callable[[], object], budget: float) -> float:
    """Return the median time of a call, over at least three batches and `budget` seconds."""
    function()
    start = time.perf_counter()
    function()
    once = time.perf_counter() - start
    if once > LONG_SECONDS:
        return once
    batch = max(1, int(1e-4 / once))
    times: list[float] = []
    while len(times) < 3 or time.perf_counter() - start < budget:
        begin = time.perf_counter()
        for _ in range(batch):
            function()
        times.append((time.perf_counter() - begin) / batch)
    return statistics.median(times)
