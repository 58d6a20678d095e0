"""Which layers are quantised, and to how many bits. Stored weights depend on these rules."""

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor, nn

from fatwood._quantize.layers import Quantized, is_conv1d, matrix_of, quantized_bytes

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _is_linear(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or is_conv1d(layer)


def identity(weight: Tensor) -> Hashable:
    """Loading may leave tied weights as two parameters over one memory."""
    if type(weight) is not nn.Parameter or weight.is_meta or weight.layout is not torch.strided:
        return id(weight)
    return weight.data_ptr(), weight.shape, weight.stride(), weight.dtype


def _objection(layer: nn.Module) -> str | None:
    """Return why a linear layer or an embedding cannot be quantised."""
    weight = layer._parameters.get("weight")
    if type(weight) is not nn.Parameter or weight.layout is not torch.strided or weight.ndim != 2:
        return "the weight is not a plain matrix"
    if weight.dtype not in _FLOATS or weight.device.type not in ("cpu", "meta"):
        return "the weight is not of real floats on the CPU"
    if isinstance(layer, nn.Embedding):
        return None if layer.max_norm is None else "it changes its own weight"
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention keeps both its projections"
    if isinstance(layer, nn.Linear) and type(layer).forward is not nn.Linear.forward:
        return "the class has a forward of its own"
    if quantized_bytes(matrix_of(layer)) >= weight.nbytes:
        return "the weight is too small to shrink"
    return None


def _excluded(modules: list[tuple[str, nn.Module]], patterns: list[str]) -> set[nn.Module]:
    found: set[nn.Module] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"exclude= takes names of modules, not {type(pattern).__name__}")
        matches = [module for name, module in modules if f".{pattern}." in f".{name}."]
        if not matches:
            raise ValueError(f"exclude= names {pattern!r}, which is no module of the model")
        found.update(matches)
    return found


def _check_finite(name: str, weight: Tensor) -> None:
    if not weight.is_meta and not torch.stack(weight.detach().aminmax()).float().isfinite().all():
        raise ValueError(f"the weight of {name} has an infinity or a NaN in float32")


def choose(
    model: nn.Module, bits: int, exclude: list[str]
) -> tuple[list[tuple[list[nn.Module], int]], dict[str, list[str]]]:
    """Return each weight's layers and bits, and the names of the layers left, by reason."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize takes an nn.Module, not {type(model).__name__}")
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"bits= takes 8 or 4, not {bits!r}")
    excluded = _excluded(list(model.named_modules(remove_duplicate=False)), exclude)
    names = {module: name or type(model).__name__ for name, module in model.named_modules()}
    users: dict[Hashable, list[tuple[nn.Module, str]]] = defaultdict(list)
    for module in names:
        for role, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            users[identity(parameter)].append((module, role))
    # Models of `transformers` know their output layer.
    outputs = {m.get_output_embeddings() for m in names if hasattr(m, "get_output_embeddings")}

    def follows(first: nn.Module, layer: nn.Module, role: str) -> bool:
        kind_fits = _is_linear(layer) or isinstance(layer, nn.Embedding)
        fits = role == "weight" and kind_fits and is_conv1d(layer) == is_conv1d(first)
        return fits and layer not in excluded and not _objection(layer)

    chosen, left = {}, defaultdict(list)
    for layer, name in names.items():
        if not _is_linear(layer) or layer in excluded:
            continue
        reason = "quantised already" if isinstance(layer, Quantized) else _objection(layer)
        if reason:
            left[reason].append(name)
            continue
        weight = layer.get_parameter("weight")
        sharers = users[identity(weight)]
        if strays := [names[each] for each, role in sharers if not follows(layer, each, role)]:
            left[f"the weight is shared with {strays[0]}, which keeps it"].append(name)
            continue
        _check_finite(name, weight)
        layers = [each for each, _ in sharers]
        # Four bits cost the output layer and its embedding far more than they cost any other.
        is_sensitive = any(each in outputs or isinstance(each, nn.Embedding) for each in layers)
        chosen[identity(weight)] = layers, 8 if is_sensitive else bits
    return list(chosen.values()), left
