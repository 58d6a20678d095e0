"""The back end of torch.compile. PyTorch finds it by name, through an entry point."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config as inductor_config
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from fatwood._binding import watched
from fatwood._compiler.check import checking
from fatwood._compiler.partition import Boxed, compile_graph
from fatwood._compiler.whole import keeping_operators_whole
from fatwood._device import NAME as DEVICE
from fatwood._library import default_tier

_writes_shared_memory = torch.ops.fatwood_graph.writes_shared_memory.default._op


def _wants_freezing(mode: str | None, options: Mapping[str, Any]) -> bool:
    if mode not in (None, "default"):
        raise ValueError(f'the back end "fatwood" has no mode {mode!r}')
    if unknown := set(options) - {"freezing"}:
        raise ValueError(f'the back end "fatwood" has no option {unknown.pop()!r}, only "freezing"')
    return bool(options.get("freezing"))


def _guard_against_aliases(
    compiled: Callable[..., Any], module: fx.GraphModule, tensors: list[int], written: list[int]
) -> Callable[..., Any]:
    """A graph that writes to its inputs is traced for their overlap at the first call alone."""

    def run(*args: Any) -> Any:
        with torch._C.DisableTorchFunction():
            overlap = _writes_shared_memory([args[place] for place in tensors], written)
        return (module if overlap else compiled)(*args)

    return run


def _partition(joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """PyTorch cannot replay the device's draws in a compiled checkpoint, so they are saved."""
    for node in joint.graph.nodes:
        call = node.args[0] if node.target is operator.getitem else node
        if torch.Tag.nondeterministic_seeded in getattr(call.target, "tags", ()) and any(
            x.device.type == DEVICE for x in tree_leaves(node.meta.get("val")) if torch.is_tensor(x)
        ):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *args, **options)


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    freezing = _wants_freezing(mode, options or {})
    default_tier()
    tensors = [place for place, value in enumerate(inputs) if isinstance(value, torch.Tensor)]
    written: list[int] = []

    def compile_forward(graph: fx.GraphModule, _: Any, trains: bool = True) -> Boxed:
        facts: Any = torch._guards.TracingContext.get().fw_metadata
        writes = [each.mutates_data or each.mutates_metadata for each in facts.input_info]
        # AOTAutograd may have merged inputs.
        if len(writes) != len(inputs):
            writes = [any(writes)] * len(inputs)
        written[:] = (index for index, place in enumerate(tensors) if writes[place])
        frozen = facts.static_input_indices if freezing and not trains else ()
        run = compile_graph(graph, frozen, donates=False)
        shown = facts.num_forward_returns if trains else None
        return checking(run, graph, "forward", shown) if watched() == "check" else run

    def compile_backward(graph: fx.GraphModule, _: Any) -> Boxed:
        run = compile_graph(graph, (), donates=True)
        return checking(run, graph, "backward", None) if watched() == "check" else run

    # Without that setting, PyTorch drops a call that draws if nothing uses its numbers.
    with keeping_operators_whole(module), inductor_config.patch(fallback_random=True):
        compiled = aot_autograd(
            fw_compiler=compile_forward,
            bw_compiler=compile_backward,
            inference_compiler=lambda graph, _: compile_forward(graph, _, trains=False),
            partition_fn=_partition,
            keep_inference_input_mutations=True,
        )(module, inputs)
    return _guard_against_aliases(compiled, module, tensors, written) if written else compiled
