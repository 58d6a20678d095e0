"""Calls every operator from a thread with the smallest stack that Python allows."""

import contextlib
import threading
from functools import partial

import fatwood
import torch
from fatwood._samples import make_arguments, operator_of, resolve


def sampled_calls():
    # An out form runs the same kernels as the others.
    for name in fatwood.operators():
        if any(argument.is_out for argument in resolve(name)._schema.arguments):
            continue
        for seed, large in ((0, False), (2, True)):
            if arguments := make_arguments(name, seed, large=large):
                yield partial(resolve(name), *arguments[0], **arguments[1])


def deepest_calls():
    x, halves = torch.randn(300, 300), torch.randn(2, 32, 40, 40).bfloat16()
    yield lambda: x[x > 0]
    yield x.T.nonzero
    yield x.T.contiguous
    yield lambda: x.flatten().sort()
    yield lambda: x.double().var(0)
    yield lambda: x[:2] @ x
    yield lambda: torch._foreach_add([x.T], [x[:, :1]])
    yield lambda: torch.nn.functional.interpolate(halves, 77, mode="bicubic")


def run(calls):
    for call in calls:
        # Some samples are invalid on purpose.
        with contextlib.suppress(RuntimeError, ValueError, IndexError, TypeError):
            call()


calls = [*sampled_calls(), *deepest_calls()]
fatwood.enable()
threading.stack_size(32 * 1024)
thread = threading.Thread(target=run, args=(calls,))
thread.start()
thread.join()
ran = {operator_of(name) for name, tiers in fatwood.stats().items() if set(tiers) != {"torch"}}
missed = set(map(operator_of, fatwood.operators())) - ran
# An operator's few samples may all be invalid, or go to PyTorch.
assert len(missed) < len(ran) / 20, missed
