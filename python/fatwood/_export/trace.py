"""From a module to a graph of the operators that fatwood has kernels for, with its weights."""

import inspect
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_map_only

from fatwood._compiler.translate import needs_no_pytorch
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
    """Composite operators, and those with no kernel, are taken apart if PyTorch knows how."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    table = {
        overload: rule
        for overload, rule in torch.export.default_decompositions().materialize().items()
        if not (isinstance(overload, OpOverload) and needs_no_pytorch(overload))
        or overload.has_kernel_for_dispatch_key(composite)
    }
    return {overload: rule for overload, rule in (table | whole_upsamplings()).items() if rule}


def _refuse_writes(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise ValueError(
                f"cannot export a model that writes to `{spec.target}`. Inputs and weights are "
                "only read, so call model.eval() first, and return any state as an output."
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
    with _WholeRecurrentLayers(), warnings.catch_warnings():
        # nn.LSTM and its kin draw this from torch.export, and it does no harm.
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    program = program.run_decompositions(_decompositions())
    _refuse_writes(program)

    state = program.state_dict | program.constants
    weights, given = {}, []
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind is InputKind.USER_INPUT:
            given.append(node)
        elif isinstance(weight := state.get(spec.target or ""), torch.Tensor):
            weights[node] = weight.detach()

    inputs: list[fx.Node] = []
    outputs: list[fx.Node] = []
    leaves, nesting = iter(_leaves(given, inputs)), program.call_spec.in_spec
    names = [*_name_arguments(model, len(args)), *nesting.child(1).context]
    specs = [*nesting.child(0).children(), *nesting.child(1).children()]
    arguments = {name: describe(own, leaves) for name, own in zip(names, specs, strict=True)}
    # Tokens come first. They order calls with side effects, which translation refuses.
    returned: Any = program.graph.output_node().args[0]
    leaves = iter(_leaves(returned[len(program.graph_signature.output_tokens) :], outputs))
    result = describe(program.call_spec.out_spec, leaves)
    return Trace(program, weights, inputs, outputs, arguments, len(args), result)
