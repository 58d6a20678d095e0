"""Random tensors and scalars, and an argument of any kind that a schema may ask for."""

import math
import re
from collections.abc import Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
REALS = [torch.bool, *INTEGERS, *FLOATS]
PRODUCTS = "mm$|^addmv$|^v?dot$|conv"
SPECIALS = [math.nan, math.inf, -math.inf, 0.0, 1.0]
# A large sample is enough for several tiles, tasks or blocks of threads.
LARGE_ELEMENTS, LARGE_ITEMS = 30_000, 11

Shape = Sequence[int]
# Arguments by name, for whichever of them an overload has.
Given = dict[str, Any]


class Sampler:
    """One call's arguments. They share a dtype and a shape, but for an occasional odd one out.

    A `large` sample has long axes and long lists, and no odd dtype or special value.
    """

    def __init__(
        self, random: Random, operator: str, overload: str, large: bool, elements: int
    ) -> None:
        self.large_elements = elements
        self.random, self.operator, self.overload, self.large = random, operator, overload, large
        floats_only = re.search(
            f"norm|loss|backward|softmax|fused|amp|entropy|upsample|grid_|avg_pool|adaptive|col|{PRODUCTS}",
            operator,
        )
        self.dtype = random.choice(FLOATS if floats_only or self.chance(0.6) else REALS)
        self.shape = self.any_shape()
        items = LARGE_ITEMS if large else random.randint(1, 3)
        self.item_shapes = [self.small_shape() for _ in range(items)]
        if large:
            self.item_shapes[random.randrange(items)] = self.shape
        # Elsewhere, what stock makes of them depends on an element's position.
        self.has_specials = not large and not re.search(
            "backward|prod|norm|foreach|_mean|conv|linear|cubic|grid_", operator
        )
        self.made_tensor = False

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def use_full_floats(self) -> None:
        self.dtype = self.random.choice([torch.float32, torch.float64])

    def any_shape(self, least: int = 0, most: int = 4, empty: float = 0.02) -> list[int]:
        if not self.large:
            return self.small_shape(least, most, empty)
        rank = min(max(self.random.randint(2, 3), least), most)
        first = self.random.choice([5, 37, 131, 1100])
        rest = math.ceil((self.large_elements / first) ** (1 / (rank - 1)))
        return self.random.sample([first] + [rest] * (rank - 1), rank)

    def small_shape(self, least: int = 0, most: int = 4, empty: float = 0.02) -> list[int]:
        rank = self.random.randint(least, most)
        shape = [0 if self.chance(empty) else self.random.randint(1, 5) for _ in range(rank)]
        if shape and self.chance(0.5):
            shape[self.random.randrange(rank)] = self.random.choice([16, 17, 33, 70, 130, 300])
        return shape

    def usual_dtype(self) -> torch.dtype:
        return self.dtype if self.large or self.chance(0.8) else self.random.choice(REALS)

    def strides(self, shape: Shape, written: bool) -> Shape:
        axes = list(range(len(shape)))
        orders = [axes, axes, axes[:1] + axes[2:] + axes[1:2], self.random.sample(axes, len(axes))]
        factors = [1, 1, 2] + [0] * (not written) if self.chance(0.3) else [1]
        strides, stride = [0] * len(shape), 1
        for axis in reversed(self.random.choice(orders)):
            strides[axis] = stride * self.random.choice(factors)
            stride = strides[axis] * max(shape[axis], 1) or stride
        return strides

    def tensor(
        self,
        shape: Shape,
        dtype: torch.dtype | None = None,
        between: tuple[float, float] | None = None,
        *,
        written: bool = False,
        tidy: bool = False,
    ) -> Tensor:
        dtype, (low, high) = dtype or self.dtype, between or (-3, 3)
        strides = (
            torch.empty(shape, device="meta").stride() if tidy else self.strides(shape, written)
        )
        length = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
        generator = torch.Generator().manual_seed(self.random.randrange(1 << 30))
        # Halves hold these exactly.
        scale = 32 if dtype.is_floating_point else 1
        values = torch.randint(
            int(low * scale), int(high * scale) + 1, (length,), generator=generator
        )
        values = (
            values / scale
            if dtype.is_floating_point
            else values
            if dtype.is_signed
            else values.abs()
        )
        if dtype.is_floating_point and self.has_specials and not between and self.chance(0.3):
            values[self.random.randrange(length)] = self.random.choice(SPECIALS)
        return (values % 2 if dtype is torch.bool else values).to(dtype).as_strided(shape, strides)

    def maybe(self, value: Tensor) -> Tensor | None:
        return value if self.chance(0.7) else None

    def scalar(self) -> float:
        fractions = (
            [0.5, -0.5, 1.75, 2.0] if self.dtype.is_floating_point or self.chance(0.3) else []
        )
        return self.random.choice([0, 1, 2, 3, -1, -2, True, *fractions])

    def any_tensor(self, name: str, written: bool) -> Tensor:
        if "_foreach" in self.operator:
            return self.tensor([len(self.item_shapes)] if name == "scalars" else [], tidy=True)
        if "prod" in self.operator and self.dtype.is_floating_point:
            return self.tensor(self.shape, between=(0.875, 1.125), written=written)
        if name == "value":
            return self.tensor([], self.usual_dtype())
        alike = not self.made_tensor or re.search("softmax|log_sigmoid|prelu|mish", self.operator)
        self.made_tensor, shape = True, self.shape
        if not alike and self.chance(0.4):
            shape = [
                self.random.choice([size, 1])
                for size in shape[self.random.randint(0, len(shape)) :]
            ]
        dtype = (
            torch.bool if name in ("mask", "condition") else None if alike else self.usual_dtype()
        )
        return self.tensor(shape, dtype, (0, 1) if name == "buffer" else None, written=written)

    def argument(self, argument: Any) -> object:
        name, kind, rank = argument.name, str(argument.real_type), max(len(self.shape), 1)
        written = bool(argument.alias_info and argument.alias_info.is_write)
        choices: dict[str, Sequence[object]] = {
            "rounding_mode": ["trunc", "floor"],
            "approximate": ["none", "tanh"],
            "half_to_float": [False],
            "ord": [0, 1, 2, 2, 3, 0.5, -1, math.inf, -math.inf],
            "eps": [0.125, 0.25],
            "input_dtype": [self.dtype],
            # Stock's product of many integers overflows in a half, and a zero then makes NaN.
            "dtype": [self.dtype] if "prod" in self.operator else REALS,
        }
        if kind.startswith("Optional") and self.chance(0.7 if name == "dtype" else 0.25):
            return None
        if name in choices:
            return self.random.choice(choices[name])
        if kind == "List[Tensor]":
            return [
                self.tensor(shape, self.usual_dtype(), written=written)
                for shape in self.item_shapes
            ]
        if "Tensor" in kind:
            return self.any_tensor(name, written)
        if "number" in kind:
            return [self.scalar() for _ in self.item_shapes] if "List" in kind else self.scalar()
        if "List" in kind:
            return self.random.sample(range(rank), self.random.randint(0, rank))
        if name == "dim":
            return self.random.randrange(-rank, rank)
        return self.random.choice(
            [False, True]
            if "bool" in kind
            else [0.5, 2.0, -1.0]
            if "float" in kind
            else range(-2, 3)
        )
