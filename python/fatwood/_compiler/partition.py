"""A graph as programs. Usually it is one.

The core needs every shape before it starts, and knows only plain tensors on the CPU. A call that
breaks those rules, such as `nonzero`, stays in Python between the programs round it.
"""

import operator
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import torch
from torch import fx
from torch.fx.passes.split_module import split_module

from fatwood._compiler.builder import UntranslatableError
from fatwood._compiler.program import Program
from fatwood._compiler.translate import is_translatable

Boxed = Callable[[list[Any]], Any]


class _Part(torch.nn.Module):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        output = module.graph.output_node()
        self.alone = isinstance(output.args[0], fx.Node)
        if self.alone or output.args[0] is None:
            output.args = (output.args,)
            module.recompile()
        try:
            self.run: Boxed = Program(module)
        except UntranslatableError:
            self.run = lambda args: module(*args)

    def forward(self, *args: Any) -> Any:
        results = self.run(list(args))
        return results[0] if self.alone else results


def _number_parts(graph: fx.Graph) -> dict[fx.Node, int]:
    """The even parts can be translated."""
    parts: dict[fx.Node, int] = {}
    part = 0
    for node in graph.nodes:
        if node.target is operator.getitem and node.args[0] in parts:
            parts[node] = parts[node.args[0]]
        elif node.op == "call_function":
            part += part % 2 == is_translatable(node, may_write=False)
            parts[node] = part
    return parts


def compile_graph(module: fx.GraphModule, frozen: Collection[int], donates: bool) -> Boxed:
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    if all(is_translatable(node, may_write=True) for node in calls):
        with suppress(UntranslatableError):
            return Program(module, frozen, donates)
    parts = _number_parts(module.graph)
    whole = split_module(module, module, parts.__getitem__, keep_original_order=True)
    for part in set(parts.values()):
        if part % 2 == 0:
            setattr(whole, f"submod_{part}", _Part(getattr(whole, f"submod_{part}")))

    def run(args: list[Any]) -> Any:
        return whole(*args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
