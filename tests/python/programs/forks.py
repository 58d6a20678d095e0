"""Calls that stock runs on one thread, and fatwood on several, on either side of a fork."""

import os
import signal
import traceback
import warnings

import torch
import torch.nn.functional as F

warnings.simplefilter("ignore", DeprecationWarning)
torch.set_num_threads(2)


def in_child(*calls):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            for call in calls:
                call()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def threads():
    return len(os.listdir("/proc/self/task"))  # noqa: PTH208


def small_calls():
    import fatwood

    with fatwood.enable():
        fatwood.reset_stats()
        rows = torch.arange(64.0).repeat(64, 1)
        assert rows.flip(1).sort().values.equal(rows)
        assert torch.stack([torch.ones(3, 32, 32)] * 32)[-1].sum() == 3072
        assert F.linear(torch.ones(1, 256), torch.ones(256, 256)).tolist() == [[256] * 256]
        [sorts] = (tiers for name, tiers in fatwood.stats().items() if "sort" in name)
        assert "torch" not in sorts
    assert threads() > 1


def large_stock_call():
    assert torch.ones(1 << 20).sum() == 1 << 20


# The child is the first to load fatwood, after its parent has used OpenMP.
large_stock_call()
in_child(small_calls, lambda: in_child(small_calls), small_calls)

small_calls()
in_child(small_calls, lambda: in_child(large_stock_call), small_calls)
small_calls()
in_child(large_stock_call)
large_stock_call()
