"""`fatwood check` of a compiled graph: stock's operators run it too, and again in float64."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_map_only

from fatwood._binding import binding
from fatwood._compiler.partition import Boxed
from fatwood._compiler.program import recording_runs, written_arguments

_numbers = itertools.count(1)


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.float64) if x.is_floating_point() else x


class _InFloat64(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        tags = getattr(node.target, "tags", ())
        # What these give depends on the dtype.
        if torch.Tag.nondeterministic_seeded in tags or node.target is torch.ops.aten.view.dtype:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._as_traced)
            return tree_map_only(Tensor, _widen, node.target(*args, **kwargs))  # type: ignore[operator]
        return tree_map_only(Tensor, _widen, super().run_node(node))

    def _as_traced(self, node: fx.Node) -> Any:
        value = self.env[node]
        return value.to(node.meta["val"].dtype) if isinstance(value, Tensor) else value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        wide = tree_map_only(
            torch.dtype, lambda own: torch.float64 if own.is_floating_point else own, (args, kwargs)
        )
        return super().call_function(target, *wide)


@contextmanager
def _on_stock() -> Iterator[None]:
    """The program sees none of this work: no call counted, no warning, no number drawn."""
    with torch.random.fork_rng([]), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        before = binding().fatwood_compare(True)
        try:
            yield
        finally:
            binding().fatwood_compare(before)


def _tensors(values: Any) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else torch.empty(0) for x in values]


def checking(compiled: Boxed, module: fx.GraphModule, kind: str, shown: int | None) -> Boxed:
    """Compare the first `shown` results, and the arguments that the graph writes."""
    if module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        return compiled
    written = written_arguments(module)
    name = f"graph::{kind} {next(_numbers)}"

    def outcome(results: Any, args: list[Any]) -> list[Tensor]:
        return _tensors([*results[:shown], *(args[place] for place in written)])

    def reference(run: Any, args: list[Any], widens: bool) -> list[Tensor]:
        with _on_stock(), suppress(Exception):
            copies = [x.clone() if place in written else x for place, x in enumerate(args)]
            copies = tree_map_only(Tensor, _widen, copies) if widens else copies
            return outcome(run(*copies), copies)
        return []

    def run(args: list[Any]) -> Any:
        stock = reference(module, args, widens=False)
        exact = reference(_InFloat64(module).run, args, widens=True)
        given = list(args)
        # A run that nobody records is not replayed unchecked.
        with recording_runs():
            results = compiled(args)
        with _on_stock():
            inputs = [x for x in given if isinstance(x, Tensor)]
            torch.ops.fatwood_graph.compare(name, inputs, outcome(results, given), stock, exact)
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
