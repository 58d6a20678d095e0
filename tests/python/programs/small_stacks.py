"""Each way through the binding, on the smallest stack that Python allows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import fatwood
import torch
import torch.nn.functional as F

torch.set_num_threads(2)
fatwood.register_device()


def calls(x):
    return [
        x + 1,  # Unboxed, on several threads.
        x.T.contiguous(),
        torch.cat([x] * 20),  # Boxed, with a list.
        F.layer_norm(x, [300]),
        F.pad(x[None], (1, 1), "circular"),  # PyTorch's kernels, which call fatwood's.
        torch._foreach_lgamma([x + 1])[0],
        x.logsumexp(1),
        x.conj().roll(1).tril().cumsum(0),
    ]


threading.stack_size(32 << 10)
with ThreadPoolExecutor(1) as thread:
    for device in ("cpu", "fatwood"):
        x = torch.rand(300, 300, device=device)
        for got, wanted in zip(thread.submit(calls, x).result(), calls(x), strict=True):
            assert got.equal(wanted)
assert "torch" not in fatwood.stats()["aten::cat"]
