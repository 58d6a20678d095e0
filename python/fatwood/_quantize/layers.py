"""The layers that quantize() leaves behind. Each is the same object as before, in a new class."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood._binding import binding

# That defines the operators. Unpickling a layer gets here too.
binding()
_quantize = torch.ops.fatwood.quantize_weight.default
_linear = torch.ops.fatwood.quantized_linear.default
_embedding = torch.ops.fatwood.quantized_embedding.default


def is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer in `transformers`, whose weight is transposed."""
    kind = type(layer)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def matrix_of(layer: nn.Module) -> Tensor:
    weight = layer.get_parameter("weight").detach()
    return weight.t() if is_conv1d(layer) else weight


def quantized_bytes(matrix: Tensor) -> int:
    return sum(part.nbytes for part in _quantize(matrix.to("meta")))


class Quantized(nn.Module):
    weight_codes: Tensor
    weight_scales: Tensor
    weight_shape: tuple[int, int]  # Output channels and inputs.
    weight_dtype: torch.dtype
    original: type

    def dequantize(self) -> Tensor:
        """Return the rounded weights, in the shape of the original ones."""
        return self.look_up(torch.arange(self.weight_shape[0], device=self.weight_codes.device))

    def look_up(self, indices: Tensor) -> Tensor:
        tensors = self.weight_codes, self.weight_scales
        rows: Tensor = _embedding(indices, *tensors, self.weight_shape, self.weight_dtype)
        return rows

    @property
    def weight(self) -> Tensor:
        # A compiler drops it if only its dtype or shape is used.
        if torch.compiler.is_compiling():
            return self.dequantize()
        lazy: Tensor = _LazyWeight(self)
        return lazy

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bits={self.weight_codes.shape[2]}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A change of dtype must not reach the scales."""
        self.weight_dtype = fn(self.weight_scales.new_empty(0, dtype=self.weight_dtype)).dtype
        self.weight_scales = self.weight_scales.view(torch.int16)
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self.weight_scales = self.weight_scales.view(torch.bfloat16)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _make_empty, (self.original,), self.__getstate__()  # type: ignore[no-untyped-call]


class _Product(Quantized):
    bias: Any

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = _linear(
            input, self.weight_codes, self.weight_scales, self.weight_shape[0], self.bias
        )
        return result


class QuantizedLinear(_Product, nn.Linear):  # type: ignore[override]
    original = nn.Linear


class QuantizedEmbedding(Quantized, nn.Embedding):  # type: ignore[override]
    original = nn.Embedding

    def forward(self, input: Tensor) -> Tensor:
        return self.look_up(input)


class _Transposed(_Product):
    def dequantize(self) -> Tensor:
        return super().dequantize().t()


@functools.cache
def _class_for(original: type) -> type:
    bases: tuple[type, ...] = _Transposed, original
    for plain in (QuantizedLinear, QuantizedEmbedding):
        if original is plain.original:
            return plain
        if issubclass(original, plain.original):
            bases = original, plain
    return type(f"Quantized{original.__name__}", bases, {"original": original})


def _make_empty(original: type) -> object:
    """Pickles name this function."""
    return object.__new__(_class_for(original))


def convert(layers: list[nn.Module], bits: int) -> None:
    """Quantise the weight that these layers share."""
    matrix = matrix_of(layers[0])
    codes, scales = _quantize(matrix, bits)
    for layer in layers:
        del layer.weight
        original: type = type(layer)
        layer.__class__ = _class_for(original)
        layer.register_buffer("weight_codes", codes)
        layer.register_buffer("weight_scales", scales)
        vars(layer).update(weight_shape=tuple(matrix.shape), weight_dtype=matrix.dtype)


class _LazyWeight(Tensor):
    """For code that reads a layer's `weight`. Its dtype and shape cost nothing."""

    layer: Quantized

    @staticmethod
    def __new__(cls: Any, layer: Quantized) -> Any:
        shape = layer.weight_shape[:: -1 if isinstance(layer, _Transposed) else 1]
        self = cls._make_wrapper_subclass(
            cls, shape, dtype=layer.weight_dtype, device=layer.weight_codes.device
        )
        self.layer = layer
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.layer.dequantize())

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and len(args) > 1 and isinstance(args[1], cls):
            layer = args[1].layer
            if not isinstance(layer, _Transposed):
                tensors = layer.weight_codes, layer.weight_scales
                return _linear(args[0], *tensors, layer.weight_shape[0], *args[2:], **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func is torch.ops.aten.detach.default:
            return cls(args[0].layer)
        target = kwargs.get("out", args[0]) if func._schema.is_mutable else None
        if any(isinstance(leaf, cls) for leaf in tree_leaves(target)):
            raise RuntimeError("a weight cannot be changed after fatwood.quantize")
        args, kwargs = tree_map_only(cls, lambda lazy: lazy.layer.dequantize(), (args, kwargs))
        return func(*args, **kwargs)
