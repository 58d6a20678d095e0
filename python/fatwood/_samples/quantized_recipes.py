"""The arguments of ATen's products with weights of 8 and 4 bits."""

from typing import Any

import torch
from torch import Tensor

from fatwood._samples.sampler import Given, Sampler

_BYTES = (-128, 127)


def _rows(s: Sampler) -> int:
    return 70 if s.large else s.random.choice([1, 2, 3, 5, 17])


def _single(s: Sampler) -> torch.dtype:
    return torch.float32 if s.dtype is torch.float64 else s.dtype


def integers(s: Sampler) -> Given:
    depth, columns = (300, 90) if s.large else s.random.choices([0, 1, 7, 33, 70], k=2)
    return {
        "self": s.tensor([_rows(s), depth], torch.int8, _BYTES, tidy=True),
        "mat2": s.tensor([columns, depth], torch.int8, _BYTES, tidy=True).t(),
    }


def bytes_(s: Sampler) -> Given:
    """Stock reads past the rows of halves unless whole vectors fill them."""
    depth, columns = (320, 90) if s.large else (s.random.choice([16, 80]), s.random.randint(1, 40))
    return {
        "self": s.tensor([_rows(s), depth], _single(s), (-1, 1), tidy=True),
        "mat2": s.tensor([columns, depth], torch.int8, _BYTES, tidy=True),
        "scales": s.tensor([columns], _single(s), (-1, 1), tidy=True),
    }


def nibbles(s: Sampler) -> Given:
    group, groups = s.random.choice([32, 64, 128]), s.random.randint(1, 3)
    columns = 16 * s.random.randint(1, 9)
    return {
        "self": s.tensor([_rows(s), group * groups], _single(s), (-1, 1), tidy=True),
        "mat2": s.tensor([columns, group * groups // 2], torch.uint8, (0, 255), tidy=True),
        "qGroupSize": group,
        "qScaleAndZeros": s.tensor([groups, columns, 2], _single(s), (-1, 1), tidy=True),
    }


def multiply_in_float64(x: Tensor, codes: Tensor, *rest: Any) -> Tensor:
    """What either product of floats and codes means."""
    if codes.dtype is torch.int8:
        scaled: Tensor = x @ codes.double().T * rest[0]
        return scaled
    group, pairs = rest
    # PyTorch unpacks its own layout, one term at a time.
    as_given = torch.tensor([1.0, 0.0]).repeat(*pairs.shape[:2], 1)
    steps = torch._weight_int4pack_mm_for_cpu(torch.eye(x.shape[1]), codes, group, as_given)
    scales, zeros = pairs.repeat_interleave(group, 0).unbind(2)
    result: Tensor = x @ (steps * scales + zeros)
    return result


RECIPES = {"_int_mm": integers, "int8pack": bytes_, "int4pack": nibbles}
