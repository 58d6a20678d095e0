"""rnn_layer, and LSTMs, GRUs and plain RNNs as one call of it for each layer."""

import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import autograd, meta, stock_composites, takes_over
from fatwood._library import default_tier

_forward = torch.ops.fatwood.rnn_layer.default
_backward = torch.ops.fatwood.rnn_layer_backward.default

Sizes = list[int] | None
MODES = ("rnn_tanh", "rnn_relu", "gru", "lstm")

# In inference and in training. On fewer, PyTorch's own few calls cost less than this module does.
_FEWEST_STEPS = {"rnn_tanh": (2, 4), "rnn_relu": (2, 4), "gru": (1, 2), "lstm": (1, 1)}


def _compute_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _has_biases(params: Sequence[Tensor], directions: int) -> bool:
    return len(params) >= 4 * directions


def _projects(params: Sequence[Tensor], directions: int) -> bool:
    return len(params) // directions % 2 == 1


@meta("rnn_layer")
def _(x: Tensor, hx: Tensor, cx: Any, params: Any, mode: str, sizes: Sizes, saves: bool) -> Any:
    directions, _, width = hx.shape
    units = width if cx is None else cx.shape[2]
    # The rest of a saved row is the old hidden state.
    saved = {"gru": 4, "lstm": 5 + _projects(params, directions)}.get(mode, 1) * units + width
    workspace = (directions, x.numel() // x.shape[-1], saved)
    return (
        x.new_empty((*x.shape[:-1], directions * width)),
        hx.new_empty(hx.shape),
        None if cx is None else cx.new_empty(cx.shape),
        x.new_empty(workspace, dtype=_compute_dtype(x)) if saves else None,
    )


@meta("rnn_layer_backward")
def _(x: Tensor, workspace: Tensor, *rest: Any) -> Any:
    params, mode, sizes, mask = rest[3:]
    directions, batch = workspace.shape[0], x.shape[1] if sizes is None else sizes[0]
    gates, width = params[1].shape
    shapes = [x.shape, (directions, batch, width), (directions, batch, gates // 4)]
    models = [*params[:2], params[1][:, 0], params[1][:, 0], params[-1]]
    shapes += [(directions, *model.shape) for model in models]
    present = [True] * 2 + [_has_biases(params, directions)] * 2 + [_projects(params, directions)]
    made = [mask[0], True, mode == "lstm", *(mask[1] and each for each in present)]
    return tuple(x.new_empty(s) if wanted else None for s, wanted in zip(shapes, made, strict=True))


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, hx, cx, params, ctx.mode, ctx.sizes, _ = inputs
    ctx.save_for_backward(output[3], x, hx, cx, *params)
    if output[3] is not None:
        ctx.mark_non_differentiable(output[3])
    ctx.set_materialize_grads(False)


def _differentiate_stock(ctx: Any, grads: Sequence[Tensor | None], inputs: Sequence[Any]) -> Any:
    """The same gradients from PyTorch's own layer, for a double or a batched backward."""
    with torch.enable_grad():
        # A view stands for one use of a tensor, which may have others here or in earlier layers.
        inputs = [None if each is None else each.view_as(each) for each in inputs]
        x, hx, cx, *params = inputs
        state = hx if cx is None else (hx, cx)
        options = (params, _has_biases(params, len(hx)), 1, 0.0, True, len(hx) == 2)
        layer = getattr(torch, ctx.mode)
        with stock_composites(), torch.autocast("cpu", enabled=False):
            if ctx.sizes is None:
                outputs = layer(x, state, *options, False)
            else:
                outputs = layer(x, torch.tensor(ctx.sizes, device="cpu"), state, *options)
    pairs = [pair for pair in zip(outputs, grads, strict=False) if pair[1] is not None]
    wanted = [each is not None and each.requires_grad for each in inputs]
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            [each for each, needed in zip(inputs, wanted, strict=True) if needed],
            [grad for _, grad in pairs],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
    )
    return [next(found) if needed else None for needed in wanted]


def _is_batched(x: Tensor | None) -> bool:
    functorch = torch._C._functorch
    return x is not None and (functorch.is_legacy_batchedtensor(x) or functorch.is_batchedtensor(x))


@autograd("rnn_layer", _save)
def _(ctx: Any, *grads: Tensor | None) -> Any:
    workspace, *inputs = ctx.saved_tensors
    x, hx, cx, *params = inputs
    grads = grads[:3]
    if all(grad is None for grad in grads):
        found = [None] * len(inputs)
    elif torch.is_grad_enabled() or any(map(_is_batched, grads)):
        found = _differentiate_stock(ctx, grads, inputs)
    else:
        if workspace is None:
            workspace = _forward(x, hx, cx, params, ctx.mode, ctx.sizes, True)[3]
        mask = (ctx.needs_input_grad[0], any(ctx.needs_input_grad[3]))
        results = _backward(x, workspace, *grads, params, ctx.mode, ctx.sizes, mask)
        kinds = [kind.unbind() for kind in results[3:] if kind is not None]
        by_direction = [grad for each in zip(*kinds, strict=True) for grad in each]
        found = [*results[:3], *(by_direction or [None] * len(params))]
    return *found[:3], found[3:], None, None, None


@cache
def _beats_stock() -> bool:
    """As for products, only x86's vector tiers are known to. A forced tier runs every call."""
    return default_tier().startswith("avx") or bool(os.environ.get("FATWOOD_ISA"))


def _run_layers(
    mode: str,
    x: Tensor,
    sizes: Sizes,
    state: Any,
    params: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    *,
    always: bool = False,
) -> Any:
    """Unless `always`, it leaves the calls on which PyTorch is faster."""
    states, directions = state if mode == "lstm" else [state], 1 + bidirectional
    each = len(params) // max(layers, 1)
    if (
        layers < 1
        or each * layers != len(params)
        or has_biases != _has_biases(params[:each], directions)
        or len(states) != 1 + (mode == "lstm")
        or any(s.ndim != 3 or s.shape[0] != layers * directions for s in states)
    ):
        return NotImplemented
    saves = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *states, *params))
    steps = x.shape[0] if sizes is None else len(sizes)
    if not always and (steps < _FEWEST_STEPS[mode][saves] or not _beats_stock()):
        return NotImplemented
    # PyTorch saves the input and the state only for the weights' gradients, and a strided input as
    # a copy. Otherwise the program may go on to change them.
    if saves and not all(p.requires_grad for p in params):
        x, states = x.clone(memory_format=torch.contiguous_format), [s.clone() for s in states]
    elif saves:
        x = x.contiguous()
    by_layer = [s.split(directions) if layers > 1 else [s] for s in states]
    finals = []
    for layer, (hx, *cx) in enumerate(zip(*by_layer, strict=True)):
        if layer and dropout and train:
            x = torch.dropout(x, dropout, True)
        own = params[layer * each : (layer + 1) * each]
        x, *final, _ = _forward(x, hx, cx[0] if cx else None, own, mode, sizes, saves)
        finals.append(final[: len(states)])
    return x, *(finals[0] if layers == 1 else map(torch.cat, zip(*finals, strict=True)))


def run_padded(mode: str, x: Tensor, *rest: Any, always: bool = False) -> Any:
    *arguments, batch_first = rest
    if x.ndim != 3:
        return NotImplemented
    results = _run_layers(
        mode, x.transpose(0, 1) if batch_first else x, None, *arguments, always=always
    )
    if batch_first and results is not NotImplemented:
        # As in PyTorch, it is then no view, and so can be detached in place.
        results[0].transpose_(0, 1)
    return results


def _packed(mode: str, x: Tensor, batch_sizes: Tensor, *rest: Any) -> Any:
    if batch_sizes.ndim != 1 or batch_sizes.dtype != torch.int64:
        return NotImplemented
    return _run_layers(mode, x, batch_sizes.tolist(), *rest)


for _mode in MODES:
    takes_over(f"{_mode}.input")(partial(run_padded, _mode))
    takes_over(f"{_mode}.data")(partial(_packed, _mode))
