"""The tensor memory pool under PyTorch."""

import gc
import resource

import fatwood
import pytest
import torch
from helpers import python

MIB = 1 << 20


def in_use():
    return fatwood.memory_stats()["in_use"]


@pytest.fixture(autouse=True)
def _no_garbage():
    gc.collect()


def test_memory_is_counted_and_returned(enabled):
    before = in_use()
    torch.ones(64 * MIB, dtype=torch.uint8)  # The pool keeps only what is reused.
    x = torch.ones(64 * MIB, dtype=torch.uint8)
    assert x.data_ptr() % 64 == 0
    assert x.nbytes <= in_use() - before <= x.nbytes + 4096
    del x
    stats = fatwood.memory_stats()
    assert stats["in_use"] == before
    assert min(stats["held"], stats["peak"]) >= before + 64 * MIB
    fatwood.empty_cache()
    assert fatwood.memory_stats()["held"] <= stats["held"] - 60 * MIB


def test_large_tensors_stop_paying_page_faults(enabled):
    for _ in range(2):
        torch.ones(40 * MIB)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in range(20, 40):
        torch.ones(size * MIB)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200


def test_a_program_that_reuses_nothing_holds_what_stock_would():
    python(
        "-c",
        """
import threading, torch, fatwood
torch.set_num_threads(1)
fatwood.enable()
def mib(key="VmRSS", file="status"):
    return next(int(l.split()[1]) >> 10 for l in open(f"/proc/self/{file}") if l.startswith(key))
torch.ones(9).mul(2).softmax(0).sum(0)
before, mapped = mib(), mib("VmSize")

torch.ones(1 << 26)
assert mib() - before < 8 and mib("VmSize") - mapped < 8, "a freed tensor"

if "[always]" not in open("/sys/kernel/mm/transparent_hugepage/enabled").read():
    caches = [torch.empty(8, 4096, 128) for _ in range(32)]
    for cache in caches:
        cache[:, :4] = 1
        cache.index_copy_(1, torch.tensor([4]), torch.ones(8, 1, 128))
    assert mib() - before < 24, "barely used tensors"

def serve():
    for rows in range(1, 200):
        (torch.ones(rows, 8) * 2).softmax(1).sum(0)
    done.release()
    threading.Event().wait()
before, done = mib(), threading.Semaphore(0)
for _ in range(30):
    threading.Thread(target=serve, daemon=True).start()
    done.acquire()
assert mib() - before < 24, "idle threads"

# Once it is reused it is kept, but the system may take it.
for _ in range(2):
    torch.ones(80 << 20)
assert fatwood.memory_stats()["held"] > 300 << 20 and mib("LazyFree", "smaps_rollup") > 300
""",
    )


def test_tensors_cross_enable_and_disable():
    before, older = in_use(), torch.full((MIB,), 1.0)
    with fatwood.enable():
        pooled = torch.full((MIB,), 2.0)
        older.resize_(2 * MIB)
    held = in_use()
    newer = pooled + older[:MIB]
    assert in_use() == held > before
    del older
    pooled.resize_(2 * MIB)
    assert (pooled[MIB - 1].item(), newer[-1].item(), in_use()) == (2, 3, before)


def test_onednn_blocks_cross_enable_and_disable():
    before = in_use()
    older = torch.ones(MIB).to_mkldnn()
    with fatwood.enable():
        del older
        pooled = torch.ones(MIB).to_mkldnn()
        ones = torch.ones(2, 16, 64, 64), torch.ones(16, 16, 3, 3)
        assert torch.mkldnn_convolution(*ones, None, [0, 0], [1, 1], [1, 1], 1).max() == 144
    assert in_use() > before
    assert pooled.to_dense().sum() == MIB
    del pooled, ones
    assert in_use() == before


def test_running_out_raises_pytorchs_error(enabled):
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        torch.empty(1 << 50, dtype=torch.uint8)
    assert torch.ones(MIB).sum() == MIB


def test_an_address_space_limit_frees_the_cache_and_is_survived():
    python(
        "-c",
        """
import resource, torch, fatwood
torch.set_num_threads(1)
fatwood.enable()
def block(mib): return torch.ones(mib << 20, dtype=torch.uint8)
block(400)
large, pin = block(400), block(1)
del large
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (200 << 20),) * 2)
assert block(500)[-1] == 1
hoard = []
try:
    while True:
        hoard.append(block(30).neg())
except RuntimeError as error:
    assert "can't allocate memory" in str(error) and len(hoard) > 10
hoard.clear()
assert block(280).add(1)[-1] == 2 and fatwood.memory_stats()["held"] > 0
""",
    )


def test_a_forked_child_and_tensors_alive_at_exit():
    python(
        "-c",
        """
import os, torch, fatwood
torch.set_num_threads(1)
fatwood.enable()
x = torch.zeros(1 << 22)
x.sigmoid()
if (child := os.fork()) == 0:
    fatwood.disable(), fatwood.enable()
    os._exit(int(x.sigmoid_().sigmoid().sum() < 1))
assert os.waitpid(child, 0)[1] == 0 and x.sum() == 0
""",
    )


def test_ever_changing_sizes_hold_little_more_than_the_peak():
    python(
        "-c",
        """
import random, torch, fatwood
fatwood.enable()
random.seed(0)
tensors, live, peak = [torch.empty(0)] * 200, 0, 0
for turn in range(100_000):
    # The sizes drift up and down, so that old gaps fit no new request.
    size = int(2 ** (random.uniform(16, 20) + abs(turn % 20_000 / 2_500 - 4)))
    at = random.randrange(200)
    fresh = torch.empty(size, dtype=torch.uint8)
    peak = max(peak, live + size)
    live, tensors[at] = live + size - tensors[at].nbytes, fresh
    assert fatwood.memory_stats()["held"] <= 1.25 * peak + 64e6, (turn, peak)
""",
    )
