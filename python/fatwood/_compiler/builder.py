"""Building a graph in C, through fatwood/compiler.h."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from typing import Any

import sympy
import torch

from fatwood._library import LIBRARY, dtype_names

Size = int | torch.SymInt

DTYPES: dict[torch.dtype, int] = {getattr(torch, name): n for n, name in enumerate(dtype_names())}
MAX_RANK = 16
KERNELS, ENTRY, EXIT = -1, -2, -3
# As an argument, PyTorch's default generator.
GENERATOR = object()


class UntranslatableError(Exception):
    """The core has no way to express something."""


class Trait(IntFlag):
    NONE = 0
    FROZEN = 1
    DONATED = 2
    GROWS = 4


@dataclass(frozen=True)
class View:
    """A tensor in a graph. Its offset is in bytes, from the first element of its buffer."""

    buffer: int
    dtype: torch.dtype
    sizes: Sequence[Size]
    strides: Sequence[Size]
    offset: Size = 0

    def reshaped(self, sizes: Sequence[Size]) -> "View":
        """Return the same memory with these sizes, in row-major order."""
        strides: list[Size] = [1] * len(sizes)
        for axis in range(len(sizes) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * sizes[axis]
        return replace(self, sizes=sizes, strides=strides)


ABSENT = View(-1, torch.bool, (), ())

ExprKind = IntEnum("ExprKind", "CONSTANT SYMBOL ADD MULTIPLY DIVIDE MIN MAX", start=0)
ArgKind = IntEnum(
    "ArgKind", "NONE TENSOR SCALAR INTS TENSORS SCALARS TEXT DTYPE GENERATOR", start=0
)
_Axes = ctypes.c_int32 * MAX_RANK


class _Tensor(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32) for name in ("buffer", "dtype", "rank", "offset")),
        ("sizes", _Axes),
        ("strides", _Axes),
    )


class _Scalar(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("integer", ctypes.c_int64),
        ("real", ctypes.c_double),
        ("imaginary", ctypes.c_double),
    )


class _Arg(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("count", ctypes.c_int32),
        ("exprs", ctypes.POINTER(ctypes.c_int32)),
        ("scalar", _Scalar),
        ("text", ctypes.c_char_p),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("args", ctypes.POINTER(_Arg)),
        ("tensors", ctypes.POINTER(_Tensor)),
        *((name, ctypes.c_int32) for name in ("arg_count", "input_count", "tensor_count", "id")),
        ("has_effects", ctypes.c_bool),
    )


_c = ctypes.PyDLL(str(LIBRARY))
_c.fw_graph_create.restype = ctypes.c_void_p
_c.fw_graph_expr.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
_c.fw_graph_buffer.argtypes = (ctypes.c_void_p, ctypes.c_uint)
_c.fw_graph_add.argtypes = (ctypes.c_void_p, ctypes.POINTER(Call), ctypes.POINTER(Call))
_c.fw_item_operator.restype = ctypes.c_char_p

_FOLDS = {"Add": ExprKind.ADD, "Mul": ExprKind.MULTIPLY, "Min": ExprKind.MIN, "Max": ExprKind.MAX}
_FOLDS |= dict.fromkeys(("FloorDiv", "CleanDiv"), ExprKind.DIVIDE)


def item_operator(name: str) -> str | None:
    """Return the overload that one on lists runs on each item."""
    inner: bytes | None = _c.fw_item_operator(name.encode())
    return inner.decode() if inner else None


def _scalar(number: complex) -> _Scalar:
    if not isinstance(number, int):
        return _Scalar(2 + isinstance(number, complex), 0, number.real, number.imag)
    if not -(2**63) <= number < 2**63:
        raise UntranslatableError
    return _Scalar(not isinstance(number, bool), number)


class Builder:
    def __init__(self, find_symbol: Callable[[sympy.Expr], int | None]) -> None:
        """`find_symbol` gives the number of an expression whose value each run is told."""
        self.graph: int = _c.fw_graph_create()
        if not self.graph:
            raise MemoryError
        self._find_symbol = find_symbol
        self._exprs: dict[Any, int] = {}

    def buffer(self, traits: Trait = Trait.NONE) -> int:
        number: int = _c.fw_graph_buffer(self.graph, traits)
        return number

    def _make(self, kind: int, first: int, second: int = 0) -> int:
        number: int = _c.fw_graph_expr(self.graph, kind, first, second)
        return number

    def _translate(self, expr: Any) -> int:
        if isinstance(expr, int | sympy.Integer):
            return self._make(ExprKind.CONSTANT, _scalar(int(expr)).integer)
        kind = type(expr).__name__
        try:
            if kind in _FOLDS:
                fold = functools.partial(self._make, _FOLDS[kind])
                return functools.reduce(fold, map(self.expr, expr.args))
            if kind == "Pow" and expr.exp.is_Integer and expr.exp > 0:
                rest = self.expr(expr.base ** (expr.exp - 1))
                return self._make(ExprKind.MULTIPLY, self.expr(expr.base), rest)
            if kind in ("FloorToInt", "CeilToInt") and type(expr.args[0]).__name__ == "IntTrueDiv":
                sign = 1 if kind == "FloorToInt" else -1
                dividend, divisor = expr.args[0].args
                floor = self._make(ExprKind.DIVIDE, self.expr(sign * dividend), self.expr(divisor))
                return self._make(ExprKind.MULTIPLY, floor, self.expr(sign))
            if kind in ("Mod", "PythonMod"):
                quotient = self._make(ExprKind.DIVIDE, *map(self.expr, expr.args))
                whole = self._make(ExprKind.MULTIPLY, quotient, self.expr(-expr.args[1]))
                return self._make(ExprKind.ADD, self.expr(expr.args[0]), whole)
        except UntranslatableError:
            pass  # A backward may be told a product, and not its factors.
        if (symbol := self._find_symbol(expr)) is None:
            raise UntranslatableError
        return self._make(ExprKind.SYMBOL, symbol)

    def expr(self, size: Any) -> int:
        key = size.node.expr if isinstance(size, torch.SymInt) else size
        if key not in self._exprs:
            self._exprs[key] = self._translate(key)
        return self._exprs[key]

    def tensor(self, view: View) -> _Tensor:
        sizes, strides = (_Axes(*map(self.expr, each)) for each in (view.sizes, view.strides))
        offset = self.expr(view.offset)
        return _Tensor(view.buffer, DTYPES[view.dtype], len(view.sizes), offset, sizes, strides)

    def _ints(self, kind: int, sizes: Sequence[Size]) -> _Arg:
        return _Arg(kind, len(sizes), (ctypes.c_int32 * len(sizes))(*map(self.expr, sizes)))

    def _arg(self, value: Any, views: list[View]) -> _Arg:
        match value:
            case None:
                return _Arg(ArgKind.NONE)
            case View():
                views.append(value)
                return _Arg(ArgKind.TENSOR)
            case int() | float() | complex():
                return _Arg(ArgKind.SCALAR, scalar=_scalar(value))
            case torch.SymInt():
                return self._ints(ArgKind.SCALAR, [value])
            case str():
                return _Arg(ArgKind.TEXT, text=value.encode())
            case torch.dtype() if value in DTYPES:
                return _Arg(ArgKind.DTYPE, scalar=_scalar(DTYPES[value]))
            case [*items] if all(isinstance(item, int | torch.SymInt) for item in items):
                return self._ints(ArgKind.INTS, items)
            case [*items] if all(isinstance(item, View | None) for item in items):
                views.extend(item or ABSENT for item in items)
                return _Arg(ArgKind.TENSORS, len(items))
            case _ if value is GENERATOR:
                return _Arg(ArgKind.GENERATOR)
        raise UntranslatableError

    def call(
        self,
        name: str,
        args: Sequence[Any],
        results: Sequence[View | None],
        id: int = KERNELS,
        has_effects: bool = False,
    ) -> Call:
        views: list[View] = []
        own = (_Arg * len(args))(*[self._arg(value, views) for value in args])
        inputs = len(views)
        views.extend(result or ABSENT for result in results)
        tensors = (_Tensor * len(views))(*map(self.tensor, views))
        return Call(name.encode(), own, tensors, len(args), inputs, len(views), id, has_effects)

    def host_call(
        self,
        name: str,
        id: int,
        inputs: Sequence[View],
        numbers: Sequence[Size],
        results: Sequence[View | None],
        has_effects: bool = False,
    ) -> Call:
        call = self.call(name, [numbers, *inputs], results, id, has_effects)
        call.arg_count = 1
        return call

    def add(self, call: Call, kernel: Call | None = None) -> None:
        _c.fw_graph_add(self.graph, call, kernel)
