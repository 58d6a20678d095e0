"""The sparse calls of graph networks and recommenders, as dense operators on their parts.

A row of a sparse matrix is an embedding bag: its columns pick rows, and its values weigh them.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fatwood._composites import takes_over

_aten = torch.ops.aten
_FULL_FLOATS = (torch.float32, torch.float64)


def _is_within(indices: Tensor, size: int) -> bool:
    least, most = torch.aminmax(indices)
    return bool(least.item() >= 0 and most.item() < size)


def _product(sparse: Tensor, dense: Tensor) -> Any:
    if (
        (sparse.ndim, dense.ndim, dense.layout) != (2, 2, torch.strided)
        or sparse.dense_dim()
        or sparse.shape[1] != len(dense)
        or not (sparse.dtype == dense.dtype in _FULL_FLOATS and dense.numel())
    ):
        return NotImplemented
    if sparse.layout == torch.sparse_csr:
        bags = sparse.col_indices(), sparse.crow_indices()
        return _aten._embedding_bag_forward_only(
            dense, *bags, False, 0, False, sparse.values(), True
        )[0]
    if sparse.layout == torch.sparse_csc:
        rows, values = sparse.row_indices(), sparse.values()
        columns = torch.repeat_interleave(sparse.ccol_indices().diff(), output_size=len(rows))
    elif sparse.layout == torch.sparse_coo:
        (rows, columns), values = sparse._indices(), sparse._values()
        # PyTorch has its own words for these.
        if not (_is_within(rows, len(sparse)) and _is_within(columns, len(dense))):
            return NotImplemented
    else:
        return NotImplemented
    unused = rows[:0]
    return _aten._embedding_bag_dense_backward(
        dense, rows, columns, unused, unused, len(sparse), False, 0, values
    )


takes_over("mm")(_product)


@takes_over("addmm")
def _(bias: Tensor, sparse: Tensor, dense: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    whole = (*sparse.shape[:1], *dense.shape[1:])
    fits = (bias.layout, bias.dtype) == (torch.strided, dense.dtype)
    if (
        not fits
        or bias.shape not in (whole, whole[1:], ())
        or not alpha
        or isinstance(alpha + beta, complex)
    ):
        return NotImplemented
    result = _product(sparse, dense)
    if result is not NotImplemented and alpha != 1:
        result.mul_(alpha)
    # With a beta of 0, the bias is not read.
    return result.add_(bias, alpha=beta) if beta and result is not NotImplemented else result


def _flat_indices(sparse: Tensor) -> Tensor:
    flat, *others = sparse._indices().unbind()
    for size, index in zip(sparse.shape[1:], others, strict=False):
        flat = index.add(flat, alpha=size)
    return flat


def _is_float_coo(sparse: Tensor) -> bool:
    return sparse.is_sparse and sparse.sparse_dim() > 0 and sparse.dtype in _FULL_FLOATS


@takes_over("_coalesce")
def _(sparse: Tensor) -> Any:
    if not _is_float_coo(sparse) or sparse.is_coalesced():
        return NotImplemented
    indices, values, axes = sparse._indices(), sparse._values(), sparse.sparse_dim()
    flat, places, _ = _aten._unique2(_flat_indices(sparse), True, True)
    if axes == 1:
        kept = flat[None]
    else:
        kept = indices.new_empty(axes, len(flat)).index_copy_(1, places, indices)
    # Adding to -0 changes no number, not even -0.
    sums = values.new_full((len(flat), *values.shape[1:]), -0.0).index_add_(0, places, values)
    return torch.sparse_coo_tensor(
        kept, sums, sparse.shape, check_invariants=False, is_coalesced=True
    )


def _can_add(dense: Tensor, sparse: Tensor) -> bool:
    alike = (dense.layout, dense.dtype, dense.shape) == (torch.strided, sparse.dtype, sparse.shape)
    return alike and _is_float_coo(sparse) and dense.is_contiguous() and dense.numel() > 0


def _add_to(dense: Tensor, sparse: Tensor, alpha: Any) -> Tensor:
    axes = sparse.sparse_dim()
    rows = dense.view(math.prod(dense.shape[:axes]), *dense.shape[axes:])
    rows.index_add_(0, _flat_indices(sparse), sparse._values(), alpha=alpha)
    return dense


@takes_over("add_.Tensor")
def _(dense: Tensor, sparse: Tensor, *, alpha: Any = 1) -> Any:
    return _add_to(dense, sparse, alpha) if _can_add(dense, sparse) else NotImplemented


@takes_over("add.Tensor")
def _(dense: Tensor, sparse: Tensor, *, alpha: Any = 1) -> Any:
    return _add_to(dense.clone(), sparse, alpha) if _can_add(dense, sparse) else NotImplemented
