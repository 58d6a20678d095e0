"""fatwood is switched on and off while a C++ thread, which Python does not count, calls it."""

import os
import time

import fatwood
import torch

torch.set_num_threads(1)
unit = torch.jit.CompilationUnit("""
def work(x, stop):
    while not bool(stop):
        x = torch.cat([x, x]).sum(0, True) * 0.5
    return x

def start(x, stop):
    return torch.jit._fork(work, x, stop)
""")
fatwood.disable()
worker, end = unit.start(torch.ones(4), torch.zeros(1)), time.monotonic() + 1
while time.monotonic() < end or "aten::cat" not in fatwood.stats():
    with fatwood.enable(only=["cat", "sum", "mul"]):
        pass
    assert not worker.done()
os._exit(0)
