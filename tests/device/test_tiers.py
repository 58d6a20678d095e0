"""Which kernel runs a call on the device, and what is copied for it."""

import fatwood
import pytest
import torch
import torch.nn.functional as F
from fatwood._library import default_tier
from torch.testing import assert_close


def counted(function, *tensors):
    """Check a call against the CPU, and return what stats() says of it."""
    there = [x.to("fatwood") if x.dim() else x for x in tensors]
    fatwood.reset_stats()
    got = function(*there)
    calls = fatwood.stats()
    assert_close(got, function(*tensors), check_device=False)
    return calls


def test_each_tier_is_counted(library):
    x, y = torch.rand(2, 8, 5)
    best = "example" if library else default_tier()
    assert counted(lambda a, b: a.lerp(b, 0.3), x, y) == {"aten::lerp.Scalar": {best: 1}}
    assert counted(torch.sigmoid, x) == {"aten::sigmoid": {default_tier(): 1}}
    assert counted(torch.lgamma, x) == {"aten::lgamma": {"torch": 1}}


def test_the_cpu_is_left_alone_until_enabled():
    torch.rand(1 << 20).sigmoid()
    assert fatwood.stats() == {}
    with fatwood.enable(only="sigmoid"):
        torch.ones(3).sigmoid()
        torch.tensor([1.0]).to("fatwood").neg()
    assert {"aten::sigmoid", "aten::neg"} <= set(fatwood.stats())
    assert "aten::fill_.Scalar" not in fatwood.stats()


@pytest.mark.built_in_only
def test_host_memory_is_not_copied():
    @torch.library.custom_op("tests::addresses", mutates_args=[], device_types="cpu")
    def addresses(x: torch.Tensor) -> int:
        return x.data_ptr()

    x = torch.ones(9, device="fatwood")
    assert addresses(x[2:]) == x.data_ptr() + 8


@pytest.mark.example_only
def test_the_core_broadcasts_promotes_and_stages():
    x, row, lone = torch.rand(4, 6), torch.randint(1, 9, (6,)), torch.tensor(0.25).double()
    cases = {
        "addcdiv": (lambda a, b, c: torch.addcdiv(a, c, b, value=2), x, row, lone),
        "lerp.Tensor": (lambda a, w: torch.lerp(a.T, a[:, 0], w), x, lone),
        "addcdiv.out": (
            lambda a, b: torch.addcdiv(a, a, b, out=a.new_empty(0, dtype=torch.half)),
            x,
            row,
        ),
        "upsample_nearest1d": (lambda a: F.interpolate(a.T[None], 9), x),
        "upsample_nearest2d": (lambda a: F.interpolate(a.T[None, None], scale_factor=1.5), x),
        "upsample_nearest1d.out": (
            lambda a, b: (
                torch.ops.aten.upsample_nearest1d.out(a[None, :, :2], [3], out=b[None, :, ::2]),
                b,
            ),
            x,
            x + 1,
        ),
    }
    for name, (function, *tensors) in cases.items():
        assert counted(function, *tensors) == {f"aten::{name}": {"example": 1}}


@pytest.mark.example_only
def test_a_declined_call_goes_to_the_cpu():
    x = torch.rand(5).half()
    assert counted(lambda a: a.lerp(a, 0.5), x) == {"aten::lerp.Scalar": {default_tier(): 1}}


@pytest.mark.example_only
def test_a_list_reaches_the_kernel_for_its_items():
    calls = counted(lambda a, b: torch._foreach_lerp([a, b], [b, a], 0.25), *torch.rand(2, 5))
    assert calls == {"aten::lerp.Scalar": {"example": 2}}


@pytest.mark.example_only
def test_two_devices_do_not_mix():
    first = torch.arange(3.0, device="fatwood:0")
    second = first.to("fatwood:1")
    assert second.lerp(second + 2, 0.5).device == second.device
    assert second.tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="fatwood:0 and fatwood:1"):
        first + second
