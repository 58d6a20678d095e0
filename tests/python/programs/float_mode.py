"""Neither the workers nor a cached plan keep a mode that the calling thread has left."""

import fatwood
import torch

torch.set_num_threads(2)
tiny, few = torch.full((1 << 20,), 1e-39), torch.empty(8)


def subnormals(x):
    return x.view(torch.int32).count_nonzero().item()


for flush in (False, True, False):
    assert torch.set_flush_denormal(flush)
    assert {subnormals(tiny * 1) for _ in range(30)} == {0 if flush else len(tiny)}
    assert subnormals(few.fill_(1e-39)) == (0 if flush else len(few))
assert all(
    "torch" not in fatwood.stats()[name] for name in ("aten::mul.Tensor", "aten::fill_.Scalar")
)
