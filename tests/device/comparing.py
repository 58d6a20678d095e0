"""Comparing the device with the CPU."""

import torch
from torch.testing import assert_close

DEVICE = "fatwood"


def same(got, wanted, **options):
    assert_close(got, wanted, check_device=False, **options)


def on_both(function, **options):
    """Check that a seeded function of a device gives the same there as on the CPU."""
    results = []
    for device in (DEVICE, "cpu"):
        torch.manual_seed(1)
        results.append(function(device))
    same(*results, **options)
    return results[0]


def ramp(*shape, device=DEVICE):
    return torch.arange(float(torch.Size(shape).numel()), device=device).view(shape)
