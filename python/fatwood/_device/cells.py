"""The fused RNN cells, which PyTorch expects of every device but has no CPU kernels for."""

import torch
from torch import Tensor

# Its kernels last as long as it does.
_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


# The last result of each is workspace for a fused backward, which is never called.
def _lstm(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = (
        _biased(from_input, input_bias).chunk(3, 1),
        _biased(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return candidate + update * (hidden - candidate), update


def register() -> None:
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        for name, cell in (("lstm", _lstm), ("gru", _gru)):
            _library.impl(f"_thnn_fused_{name}_cell", cell, key)  # type: ignore[no-untyped-call]
