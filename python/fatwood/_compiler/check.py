"""`fatwood check` of a compiled graph: stock's operators run it too, and again in float64.

The binding judges the results (observe/comparison.h). It may ask for probes, which are further runs
in float64 with noise wherever the graph rounds. They show how far rounding can move each result.
"""

import itertools
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood._binding import binding
from fatwood._compiler.partition import Boxed
from fatwood._compiler.program import recording_runs, written_arguments

aten, _judge = torch.ops.aten, torch.ops.fatwood_graph
_numbers = itertools.count(1)

# These round within, as they add up terms.
_ADDS_TERMS = re.compile(
    "sum|mean|norm|mm$|mv$|dot$|convolution|addc|lerp|(softmax|attention.*)_backward"
)


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.float64) if x.is_floating_point() else x


def _name_of(node: fx.Node) -> str:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return str(getattr(source.target, "__name__", source.op)).partition(".")[0]


class _InFloat64(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        tags = getattr(node.target, "tags", ())
        # What these give depends on the dtype, and quantised layers have no float64.
        if (
            torch.Tag.nondeterministic_seeded in tags
            or node.target is aten.view.dtype
            or re.search("quantize|int8_linear|pack_mm", _name_of(node))
        ):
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


class _WithNoise(_InFloat64):
    """What the graph computes exactly stays exact, so masks, counts and equalities still hold."""

    def __init__(self, module: fx.GraphModule, seed: int) -> None:
        super().__init__(module)
        self._generator = torch.Generator().manual_seed(seed)

    def _disturb(self, node: fx.Node, x: Any, is_logarithm: bool = False) -> Any:
        """Move a value by up to half the limit of its traced dtype, and round it to that."""
        traced = node.meta.get("val")
        if not isinstance(traced, Tensor) or not traced.is_floating_point():
            return x
        noise = _judge.error_limit(traced.dtype) / 2
        step = torch.empty(x.shape, dtype=x.dtype).uniform_(
            -noise, noise, generator=self._generator
        )
        # The logarithm of a probability near 1 is near 0, but has been rounded as that 1 was.
        return _widen((x + step if is_logarithm else x * (1 + step)).to(traced.dtype))

    def fetch_args_kwargs_from_env(self, n: fx.Node) -> Any:
        args, kwargs = super().fetch_args_kwargs_from_env(n)
        if n.target is not operator.getitem and _ADDS_TERMS.search(_name_of(n)):
            logarithms = n.args[1] if n.target is aten._log_softmax_backward_data.default else None
            args = fx.map_arg(
                n.args, lambda own: self._disturb(own, self.env[own], own is logarithms)
            )
        return args, kwargs

    def run_node(self, n: fx.Node) -> Any:
        x, traced = super().run_node(n), n.meta.get("val")
        if not isinstance(traced, Tensor) or not traced.is_floating_point():
            return x
        is_exact = x.to(traced.dtype) == x
        if is_exact.all():
            return x
        moved = self._disturb(n, x, n.target is aten._log_softmax.default)
        # Later views rely on its strides.
        return torch.empty_like(x).copy_(x.where(is_exact, moved))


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


def _limits(graph: fx.Graph) -> dict[Any, float]:
    """Each value is held to the limit of the coarsest dtype that leads to it."""
    limits: dict[Any, float] = {}
    for node in graph.nodes:
        tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, Tensor)]
        own = [_judge.error_limit(x.dtype) for x in tensors]
        limits[node] = max([0, *own, *(limits[source] for source in node.all_input_nodes)])
    return limits


def checking(compiled: Boxed, module: fx.GraphModule, kind: str, shown: int | None) -> Boxed:
    """Compare the first `shown` results, and the arguments that the graph writes."""
    graph, written = module.graph, written_arguments(module)
    name = f"graph::{kind} {next(_numbers)}"
    # They would happen again in each run.
    has_effects = graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects)
    results: Any = graph.output_node().args[0]
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    sources = {copy.args[0]: copy for copy in copies}
    arguments = graph.find_nodes(op="placeholder")
    nodes = {f"result[{place}]": node for place, node in enumerate(results[:shown])}
    nodes |= {f"input[{place}]": sources[arguments[place]] for place in written}
    labels = [
        f"{key} ({_name_of(node)})" if isinstance(node, fx.Node) else key
        for key, node in nodes.items()
    ]
    by_node = _limits(graph)
    limits = [by_node.get(node, 0) for node in nodes.values()]

    def outcome(results: Any, args: list[Any]) -> list[Tensor]:
        values = [*results[:shown], *(args[place] for place in written)]
        return [x if isinstance(x, Tensor) else torch.empty(0) for x in values]

    def copy(args: list[Any]) -> list[Any]:
        return [x.clone() if place in written else x for place, x in enumerate(args)]

    def run(args: list[Any]) -> Any:
        with _on_stock():
            given, before, state = list(args), copy(args), torch.get_rng_state()

        def reference(run: Callable[..., Any], widens: bool = True) -> list[Tensor]:
            with _on_stock(), suppress(Exception):
                torch.set_rng_state(state)
                own = tree_map_only(Tensor, _widen, copy(before)) if widens else copy(before)
                return [] if has_effects else outcome(run(*own), own)
            return []

        # A run that nobody records is not replayed unchecked.
        with recording_runs():
            results = compiled(args)
        inputs = [x for x in given if isinstance(x, Tensor)]
        stock, wide = reference(module, widens=False), reference(_InFloat64(module).run)
        goes_on = _judge.compare(name, labels, limits, inputs, outcome(results, given), stock, wide)
        seeds = itertools.count()
        while goes_on:
            goes_on = _judge.probe(reference(_WithNoise(module, next(seeds)).run))
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
