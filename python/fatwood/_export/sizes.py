"""A traced model's dynamic sizes: where a run finds them, and what they must satisfy."""

import functools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._sympy.functions import Max, Min
from torch.utils._sympy.printers import PythonPrinter

from fatwood._export.trace import Trace

_PRINTER: Any = PythonPrinter()  # type: ignore[no-untyped-call]


class Symbol(NamedTuple):
    """An input's size along an axis is the symbol times `scale`, plus `offset`."""

    input: int
    axis: int
    scale: int
    offset: int
    example: int


def violation(condition: Any) -> Any:
    """Return an expression that is 0 where the condition holds, and positive elsewhere."""
    if isinstance(condition, sympy.And | sympy.Or):
        fold = Max if isinstance(condition, sympy.And) else Min
        return functools.reduce(
            functools.partial(fold, evaluate=False), map(violation, condition.args)
        )
    if not isinstance(condition, sympy.Rel):
        return sympy.Integer(not condition)
    excess = operator.sub(*condition.args)
    if condition.rel_op == "!=":
        return Max(1 - violation(sympy.Eq(excess, 0, evaluate=False)), sympy.S.Zero, evaluate=False)
    if condition.rel_op == "==":
        return Max(excess, -excess, evaluate=False)
    beyond = {"<=": excess, "<": excess + 1, ">=": -excess, ">": 1 - excess}
    return Max(beyond[condition.rel_op], sympy.S.Zero, evaluate=False)


def _only_orders_strides(guard: Any) -> bool:
    """Such a guard often rules out a batch of 1. A file has its own strides, whatever PyTorch's."""
    return isinstance(guard.expr, sympy.Ne) and bool(
        re.search(r"_prims_common\S* in __lt__", str(guard.sloc))
    )


class Sizes:
    def __init__(self, trace: Trace, input_names: Sequence[str]) -> None:
        self.symbols: dict[sympy.Symbol, Symbol] = {}
        self._names: dict[sympy.Symbol, sympy.Symbol] = {}
        self._declared: set[sympy.Symbol] = set()  # By a Dim with a name.
        self._ranges = trace.program.range_constraints
        self._environment: Any = None
        for place, node in enumerate(trace.inputs):
            for axis, size in enumerate(node.meta["val"].shape):
                if isinstance(size, torch.SymInt) and len(size.node.expr.free_symbols) == 1:
                    self._note(size, place, axis, f"{input_names[place]}.shape[{axis}]")

    def _note(self, size: Any, place: int, axis: int, label: str) -> None:
        self._environment = environment = size.node.shape_env
        (symbol,) = size.node.expr.free_symbols
        offset, term = size.node.expr.as_coeff_Add()
        scale, rest = term.as_coeff_Mul()
        if symbol in self.symbols or rest != symbol or scale < 1:
            return
        example = (size.node.hint - offset) // scale
        self.symbols[symbol] = Symbol(place, axis, int(scale), int(offset), int(example))
        # The root of a Dim such as `2 * steps` is a source of its own.
        source = environment.var_to_sources[symbol][0]
        name = environment.source_name_to_debug_name.get(source.name)
        if name := name or getattr(source, "source_name", None):
            self._declared.add(symbol)
        self._names[symbol] = sympy.Symbol(name or label, integer=True)

    def show(self, size: Any) -> str:
        """Return a size or a condition in the user's names."""
        expr = size.node.expr if isinstance(size, torch.SymInt) else size
        return str(_PRINTER.doprint(sympy.sympify(expr).xreplace(self._names)))

    def conditions(self) -> Iterator[Any]:
        for symbol in self.symbols:
            bounds = self._ranges.get(symbol) or self._environment.var_to_range[symbol]
            # Tracing assumes 2 or more of any size, but PyTorch then allows 1.
            least = bounds.lower if symbol in self._declared or bounds.lower > 2 else 1
            yield sympy.Ge(symbol, least, evaluate=False)
            if bounds.upper < 2**63 - 1:
                yield sympy.Le(symbol, bounds.upper, evaluate=False)
        for guard in self._environment.guards if self._environment else ():
            condition = self._environment.replace(guard.expr)
            if condition.free_symbols and not _only_orders_strides(guard):
                yield condition
