"""From a module to a graph of the operators that fatwood has kernels for, with its weights."""

import functools
import inspect
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_map_only

from fatwood._compiler.translate import has_effects, needs_no_pytorch
from fatwood._compiler.whole import whole_upsamplings
from fatwood._composites.recurrent import MODES, run_padded
from fatwood._export.structure import Structure, describe

_RECURRENT = {getattr(torch, mode): mode for mode in MODES}


class Trace(NamedTuple):
    program: ExportedProgram
    weights: dict[fx.Node, torch.Tensor]  # By their placeholders.
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    arguments: dict[str, Structure]
    positional: int  # So many of the arguments.
    result: Structure


class _WholeRecurrentLayers(torch.overrides.TorchFunctionMode):
    """PyTorch would trace each step of a sequence, and so fix its length."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = NotImplemented
        # A packed sequence has its batch sizes second, and so its weights fourth.
        if func in _RECURRENT and not kwargs and isinstance(args[3], bool):
            result = run_padded(_RECURRENT[func], *args, always=True)
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


def _decompositions() -> dict[Any, Any]:
    """Composite operators, and those with no kernel, are taken apart as far as PyTorch knows how."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    table = {
        overload: rule
        for overload, rule in torch.export.default_decompositions().materialize().items()
        if not (isinstance(overload, OpOverload) and needs_no_pytorch(overload))
        or torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), composite)
    }
    return {overload: rule for overload, rule in (table | whole_upsamplings()).items() if rule}


def _fold_constants(graph: fx.Graph, weights: dict[fx.Node, torch.Tensor]) -> None:
    """A call with no kernel can still be made now, if only weights and fixed sizes go into it."""

    @functools.cache
    def evaluate(node: fx.Node) -> Any:
        if node in weights:
            return weights[node]
        args, kwargs = fx.map_arg((node.args, node.kwargs), evaluate)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    known, unusable = set(weights), set()
    for node in list(graph.nodes):
        target, value = node.target, node.meta.get("val")
        picks = target is operator.getitem
        pure = picks or not has_effects(target)
        if not (pure and known.issuperset(node.all_input_nodes)) or free_symbols(value):
            continue
        known.add(node)
        if node.args[0] in unusable if picks else not needs_no_pytorch(target):
            unusable.add(node)
        if node in unusable and isinstance(value, torch.Tensor):
            with graph.inserting_before():
                weight = graph.placeholder(f"{node.name}_folded")
            weight.meta["val"], weights[weight] = value, evaluate(node)
            known.add(weight)
            node.replace_all_uses_with(weight)
    for node in reversed(graph.nodes):
        if node in known and not node.users:
            weights.pop(node, None)
            graph.erase_node(node)


def _refuse_writes(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind is OutputKind.TOKEN:
            raise ValueError("cannot export a model with side effects, such as printing")
        if spec.kind is not OutputKind.USER_OUTPUT:
            raise ValueError(
                f"cannot export a model that writes to `{spec.target}`. Inputs and weights are only "
                "read, so call model.eval() first, and return any state as an output."
            )


def _leaves(values: Sequence[Any], tensors: list[fx.Node]) -> list[Structure]:
    leaves: list[Structure] = []
    for each in values:
        value = each.meta.get("val") if isinstance(each, fx.Node) else each
        if isinstance(value, torch.Tensor):
            leaves.append(len(tensors))
            tensors.append(each)
        elif isinstance(value, int | float | str | None):
            leaves.append({"constant": value})
        else:
            raise TypeError(
                f"cannot export `{each}`, a {type(value).__name__}. "
                "A model's inputs and outputs must be tensors, or constants that JSON can hold."
            )
    return leaves


def _name_arguments(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    named = itertools.takewhile(lambda each: each.kind < each.VAR_POSITIONAL, parameters)
    names = [each.name for each in named][:count]
    return names + [f"input_{place}" for place in range(len(names), count)]


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, so that the graph does not rely on two examples being one tensor."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def trace(model: torch.nn.Module, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any) -> Trace:
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    args, kwargs = tree_map_only(torch.Tensor, _row_major, (args, kwargs))
    with _WholeRecurrentLayers():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    program = program.run_decompositions(_decompositions())
    _refuse_writes(program)

    state = program.state_dict | program.constants
    weights, given = {}, []
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind is InputKind.USER_INPUT:
            given.append(node)
        elif isinstance(weight := state[spec.target], torch.Tensor):  # type: ignore[index]
            weights[node] = weight.detach()
    _fold_constants(program.graph, weights)

    inputs: list[fx.Node] = []
    outputs: list[fx.Node] = []
    leaves, spec = iter(_leaves(given, inputs)), program.call_spec.in_spec
    positional, named = (describe(spec.child(kind), leaves) for kind in range(2))
    arguments = dict(zip(_name_arguments(model, len(args)), positional["tuple"], strict=True))
    leaves = iter(_leaves(program.graph.output_node().args[0], outputs))
    result = describe(program.call_spec.out_spec, leaves)
    return Trace(
        program, weights, inputs, outputs, arguments | dict(named["dict"]), len(args), result
    )
