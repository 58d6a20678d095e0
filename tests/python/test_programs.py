"""What real programs do, under FATWOOD=1."""

import ctypes
import os
from pathlib import Path

import pytest
import torch
from helpers import python

PROGRAMS = Path(__file__).parent / "programs"


def run(*arguments, **env):
    return python(*arguments, env={"FATWOOD": 1} | env).stdout


def test_tensors_pass_between_processes_and_libraries():
    assert run(PROGRAMS / "data.py") == "100000.0\n"


def test_two_ranks_train_as_one_process():
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    assert run(*torchrun, PROGRAMS / "ddp.py", GLOO_SOCKET_IFNAME="lo").count("matches") == 2


def test_threads_call_while_another_forks_and_switches():
    assert run(PROGRAMS / "threads.py") == ""


def test_switching_beside_one_of_pytorchs_own_threads():
    assert run(PROGRAMS / "switching.py") == ""


@pytest.mark.parametrize("autoload", [0, 1])
def test_forked_children_finish(autoload):
    python(PROGRAMS / "forks.py", env={"TORCH_DEVICE_BACKEND_AUTOLOAD": autoload})


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="OpenMP would not spin")
def test_small_calls_do_not_wait_for_threads_that_have_no_core():
    program = """
import os, resource, torch, fatwood
torch.set_num_threads(2)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
x, w = torch.ones(1, 256), torch.ones(256, 256)
before = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
for _ in range(2000):
    y = x @ w
switches = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw - before
assert y.tolist() == [[256] * 256] and "torch" not in fatwood.stats()["aten::mm"]
print(switches)
"""
    # In a region, the two threads take turns on the core at least once.
    assert 0 < int(run("-c", program, OMP_WAIT_POLICY="active")) < 1000


@pytest.mark.parametrize("program", ["small_stacks.py", "kernels_on_a_small_stack.py"])
def test_threads_with_small_stacks(program):
    assert run(PROGRAMS / program) == ""


def test_results_follow_the_floating_point_mode():
    assert run(PROGRAMS / "float_mode.py") == ""


def test_a_call_inside_one_of_pytorchs_parallel_regions(on_fatwood):
    def sum_rows(begin, end, _):
        for row in range(begin, end):
            sums[row] = x[row].add(row).sum(dtype=torch.float64).item()

    x, sums, long = torch.ones(4, 1 << 20), {}, ctypes.c_int64
    callback = ctypes.CFUNCTYPE(None, long, long, ctypes.c_void_p)(sum_rows)
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    assert library.torch_parallel_for(long(0), long(4), long(1), callback, None) == 0
    assert sums == {row: (1 + row) << 20 for row in range(4)}
