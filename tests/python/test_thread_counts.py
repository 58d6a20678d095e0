"""Calls on which PyTorch's bits vary with the number of threads stay with fatwood."""

import pytest
import torch
from helpers import FORCED_TIER, assert_fatwood_ran, enable


def softmax_backward(length, dtype):
    shape = 200, length
    gradient, output = torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype).softmax(1)
    return torch._softmax_backward_data, gradient, output, 1, dtype


CALLS = {
    "softmax backward": lambda: softmax_backward(197, torch.float32),
    "softmax backward in float64": lambda: softmax_backward(100, torch.float64),
    "prod": lambda: (torch.prod, 1 + torch.randn(100_003) / 1000),
    "complex lerp": lambda: (torch.lerp, *torch.randn(3, 100_003, dtype=torch.complex64)),
}


@pytest.mark.parametrize("name", CALLS)
def test_bits_do_not_depend_on_threads(name):
    function, *arguments = CALLS[name]()
    if not FORCED_TIER and torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("large calls on the portable tier go to PyTorch")
    stock, threads, results = function(*arguments), torch.get_num_threads(), []
    try:
        with enable():
            for count in (1, 2, 7):
                torch.set_num_threads(count)
                results.append(function(*arguments))
    finally:
        torch.set_num_threads(threads)
    assert_fatwood_ran()
    assert all(result.equal(results[0]) for result in results)
    torch.testing.assert_close(results[0], stock, rtol=1e-4, atol=1e-5)
