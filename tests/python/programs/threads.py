"""Eight threads call operators while another forks, switches fatwood and sets the thread count."""

import faulthandler
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import fatwood
import torch

faulthandler.dump_traceback_later(200, exit=True)
warnings.simplefilter("ignore", DeprecationWarning)
done = threading.Event()


def compute(n):
    """Small whole numbers, so that stock and fatwood agree to the bit."""
    x = torch.arange(n * 64.0).remainder(4).view(n, 64)
    y = torch.cat([x.T.sort().values.T, x.lerp(x + 2, 0.5)])
    torch._foreach_add_([y, x], 1)
    return (y @ torch.ones(64, 3)).sum(dtype=torch.float64).item(), int((x > 2).sum())


def work(n):
    rounds = 0
    while not done.is_set() or not rounds:
        assert compute(n) == (n * 64 * 3 * 6, n * 32)
        rounds += 1


def fork():
    if (child := os.fork()) == 0:
        fatwood.disable(), fatwood.enable()
        os._exit(compute(1000) != (1000 * 64 * 3 * 6, 1000 * 32))
    assert os.waitpid(child, 0)[1] == 0


with ThreadPoolExecutor(9) as pool:
    workers = [pool.submit(work, n) for n in (1, 2, 30, 70, 300, 700, 1500, 4000)]
    try:
        for turn in range(24):
            fatwood.enable()
            torch.set_num_threads(1 + turn % 3)
            if turn % 4 == 0:
                fork()
            assert compute(2000) == (2000 * 64 * 3 * 6, 2000 * 32)
            fatwood.disable()
        # PyTorch calls these from C++, without the GIL, while they are being switched.
        power = pool.submit(lambda: [torch.eye(2).matrix_power(2**60 - 1) for _ in range(3000)])
        while not power.done():
            fatwood.enable(only="mm"), fatwood.disable()
    finally:
        done.set()
for worker in workers:
    worker.result()
assert set(fatwood.stats()["aten::lerp.Scalar"]) != {"torch"}
