"""torchao's int8 linear layers, as one call each.

torchao spells such a layer out in Python, where no kernel can join its steps: it widens the whole
weight at each call, or takes some thirty calls to round the input. So fatwood adds to the table
that its tensors look F.linear up in, once the program has imported it.
"""

import functools
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_MODULE = "torchao.quantization.quantize_.workflows.int8.int8_tensor"
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
WEIGHT_ONLY, DYNAMIC = "aten::_weight_int8pack_mm", "aten::_int_mm"

_enabled: set[str] = set()
# By operator and dtype: whether this release of torchao computes what fatwood would.
_agrees: dict[tuple[str, torch.dtype], bool] = {}


@functools.cache
def _layer_for(operator: str) -> Any:
    name = "dynamic_int8_linear" if operator == DYNAMIC else "int8_linear"
    return getattr(torch.ops.fatwood, name).default


def _operator_for(weight: Any) -> str | None:
    """Only symmetric rounding by rows is taken."""
    codes, scales, rounding = weight.qdata, weight.scale, weight.act_quant_kwargs
    if weight.act_pre_scale is not None or weight.act_quant_scale is not None:
        return None
    if codes.ndim != 2 or scales.shape != (codes.shape[0], 1) or not codes.is_contiguous():
        return None
    if rounding is None:
        return WEIGHT_ONLY if scales.dtype in _FLOATS else None
    by_rows = type(rounding.granularity).__name__ == "PerRow" and rounding.granularity.dim == -1
    symmetric = rounding.mapping_type.name == "SYMMETRIC" and not rounding.reduce_range
    return DYNAMIC if by_rows and symmetric and scales.dtype is torch.float32 else None


def _is_plain(x: Tensor, weight: Any, bias: Tensor | None = None) -> bool:
    if type(x) is not Tensor or not x.is_cpu or x.dtype not in _FLOATS or not x.numel():
        return False
    if x.shape[-1:] != weight.qdata.shape[1:] or torch.is_autocast_enabled("cpu"):
        return False
    if bias is not None and (bias.dtype is not x.dtype or bias.shape != weight.qdata.shape[:1]):
        return False
    needs_grad = x.requires_grad or (bias is not None and bias.requires_grad)
    transformed = torch._C._are_functorch_transforms_active()
    return not (needs_grad and torch.is_grad_enabled()) and not transformed


def _probe(stock: Any, operator: str, dtype: torch.dtype, weight: Any) -> bool:
    width = weight.qdata.shape[1]
    x = torch.arange(3.0 * width, device="cpu").square().sin().view(3, width).to(dtype)
    theirs = stock(F.linear, (type(weight),), (x, weight, None), {})
    # Stock rounds its sums before it scales them.
    bound = 0 if operator == DYNAMIC else max(4 * torch.finfo(dtype).eps, 1e-5)
    error = (_layer_for(operator)(x, weight.qdata, weight.scale) - theirs).abs().max()
    return bool(error <= bound * theirs.abs().max())


def _linear(stock: Any, own: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if _enabled and not torch.compiler.is_compiling() and not kwargs and type(args[1]) is own:
        x, weight = args[:2]
        bias = args[2] if len(args) > 2 else None
        operator = _operator_for(weight)
        if operator in _enabled and _is_plain(x, weight, bias):
            if (operator, x.dtype) not in _agrees:
                _agrees[operator, x.dtype] = _probe(stock, operator, x.dtype, weight)
            if _agrees[operator, x.dtype]:
                return _layer_for(operator)(x, weight.qdata, weight.scale, bias)
    return stock(func, types, args, kwargs)


# What the functions above read, and all that such a tensor holds. Another release is left alone.
_FIELDS = {"zero_point", "act_quant_scale", "act_quant_zero_point", "act_pre_scale"}
_FIELDS |= {"act_quant_kwargs", "reduce_range"}


def _register(module: Any) -> None:
    own: Any = getattr(module, "Int8Tensor", None)
    stock = getattr(own, "_TORCH_FN_TABLE", {}).get(own, {}).get(F.linear)
    lists = (getattr(own, f"optional_tensor_{kind}_names", ()) for kind in ("data", "attribute"))
    if stock and {name for names in lists for name in names} == _FIELDS:
        own.implements_torch_function(F.linear)(lambda *call: _linear(stock, own, *call))


@functools.cache
def _await_import() -> None:
    if find_spec("torchao"):
        import wrapt

        wrapt.register_post_import_hook(_register, _MODULE)


def follow(overloads: set[str]) -> None:
    """Take the layers that need only these overloads."""
    _enabled.clear()
    _enabled.update(overloads & {WEIGHT_ONLY, DYNAMIC})
    if _enabled:
        _await_import()
