"""What the speed cases share. A case is a name, a function and its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten
Case = tuple[str, Callable[..., Any], tuple[Any, ...]]
Extent = Callable[[int], int]

F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16


@dataclass
class Counted:
    """A case's function, and how many floating-point operations its definition takes."""

    function: Callable[..., Any]
    flops: int

    def __call__(self, *arguments: object) -> object:
        return self.function(*arguments)


def rand(*shape: int, dtype: torch.dtype = F32, last: bool = False) -> torch.Tensor:
    x = (torch.rand(shape) * (1 if dtype.is_floating_point else 100) + 0.01).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x


def label(dtype: torch.dtype, last: bool = False) -> str:
    return str(dtype).removeprefix("torch.") + (" channels-last" if last else "")


def describe(x: torch.Tensor) -> str:
    return f"{'x'.join(map(str, x.shape))} {label(x.dtype, not x.is_contiguous())}"


def varieties(*shape: int) -> list[torch.Tensor]:
    """Return float32 in both layouts, if they differ, and bfloat16."""
    last = [rand(*shape, last=True)] if shape[1] > 1 and len(shape) > 3 else []
    return [rand(*shape), *last, rand(*shape, dtype=BF16)]


def bytes_moved(case: Case) -> int:
    _, function, arguments = case
    results = function(*arguments)
    tensors = (*arguments, *(results if isinstance(results, tuple) else (results,)))
    return sum(t.nbytes for t in tensors if torch.is_tensor(t))


def floor_call(moved: int) -> Callable[[], object]:
    return partial(torch.neg, torch.ones(moved // 8), out=torch.ones(moved // 8))
