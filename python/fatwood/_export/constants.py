"""The nodes whose values follow from weights and fixed sizes alone. Those need no kernel."""

import operator
from typing import Any

from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from fatwood._compiler.translate import has_effects


class Constants:
    def __init__(self, graph: fx.Graph, weights: dict[fx.Node, Tensor]) -> None:
        self._values: dict[fx.Node, Any] = dict(weights)
        self._known = set(weights)
        for node in graph.nodes:
            if (
                (node.target is operator.getitem or not has_effects(node.target))
                and self._known.issuperset(node.all_input_nodes)
                and not has_free_symbols(node.meta.get("val"))
            ):
                self._known.add(node)

    def __contains__(self, node: fx.Node) -> bool:
        return node in self._known

    def evaluate(self, node: fx.Node) -> Any:
        if node not in self._values:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self.evaluate)
            self._values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return self._values[node]
