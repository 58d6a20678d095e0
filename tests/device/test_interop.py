"""torch.compile, torch.distributed and DLPack on the device."""

from pathlib import Path

import fatwood
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import DEVICE, on_both, ramp, same
from running import python
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}, {"backend": "fatwood"}])
def test_a_compiled_model_trains(options):
    def train(device):
        model = nn.Sequential(nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU())
        optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.1)

        def loss(x):
            y = model(x)[None]
            return F.scaled_dot_product_attention(y, y, y).lerp(y, 0.25).square().mean()

        run = torch.compile(loss, fullgraph=True, **options) if device == DEVICE else loss
        for length in (6, 9, 7):
            x = torch.randn(2, 3, length, generator=torch.Generator().manual_seed(length))
            torch.manual_seed(length)
            optimizer.zero_grad()
            run(x.to(device)).backward()
            optimizer.step()
        return model.state_dict()

    torch.compiler.reset()
    on_both(train, rtol=1e-4, atol=1e-5)


def test_a_compiled_checkpoint_keeps_its_draws():
    def noisy(x):
        return F.dropout(x.exp()) * torch.rand_like(x)

    x = torch.ones(64, device=DEVICE, requires_grad=True)
    y = torch.compile(lambda x: checkpoint(noisy, x, use_reentrant=False), fullgraph=True)(x)
    y.sum().backward()
    same(x.grad, y.detach())


@pytest.mark.example_only
def test_a_compiled_graph_reaches_the_back_end():
    def blend():
        return torch.ones(3, device=DEVICE).lerp(ramp(3), 0.5)

    same(torch.compile(blend, fullgraph=True)(), torch.tensor([0.5, 1, 1.5]))
    assert fatwood.stats()["aten::lerp.Scalar"] == {"example": 1}


def test_the_cpu_s_graphs_stay_with_inductor(monkeypatch):
    from torch._inductor import compile_fx

    seen = []
    monkeypatch.setattr(compile_fx, "compile_fx", lambda graph, *_, **__: seen.append(1) or graph)
    torch.compiler.reset()
    torch.compile(lambda x: x + 1)(ramp(3))
    assert not seen
    torch.compile(lambda x: x + 2)(torch.ones(3))
    assert seen


def test_two_ranks_exchange_tensors_and_train(library, tmp_path):
    program = Path(__file__).with_name("ranks.py")
    run = python(program, tmp_path / "store", *filter(None, [library]), GLOO_SOCKET_IFNAME="lo")
    assert run.returncode == 0, run.stderr[-3000:]


def test_dlpack_shares_memory():
    x = ramp(3, 4, device=f"{DEVICE}:{torch.accelerator.device_count() - 1}")
    y = torch.from_dlpack(x[1:].T)
    y.add_(100)
    assert (y.device, x.__dlpack_device__()) == (x.device, (12, x.device.index))
    wanted = ramp(3, 4, device="cpu") + torch.tensor([[0], [100], [100]])
    same(x, wanted)
    assert np.from_dlpack(x, device="cpu", copy=True).tolist() == wanted.tolist()
    assert torch.from_dlpack(wanted).is_cpu
