"""Sparse, quantized and nested tensors on the device."""

import copy
import io

import pytest
import torch
from comparing import DEVICE, on_both, ramp
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|prototype|deprecated|invariant)")


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_bsc])
def test_sparse_tensors_travel_and_are_stored(layout):
    blocksize = (2, 3) if layout is torch.sparse_bsc else None
    x = ramp(4, 6, device="cpu").triu().to_sparse(layout=layout, blocksize=blocksize)
    last = torch.device(DEVICE, torch.accelerator.device_count() - 1)
    there, file = x.to(DEVICE).to(last), io.BytesIO()
    torch.save(there, file)
    file.seek(0)
    for each in (
        there,
        torch.load(file),
        there * 1,
        there.to_dense().to_sparse(layout=layout, blocksize=blocksize),
    ):
        assert (each.device, each.values().device, each.layout) == (last, last, layout)
        torch.testing.assert_close(each.cpu(), x)
    assert "fatwood" in str(there)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors_change_in_place(layout):
    def change(device):
        x, y = (
            part(ramp(4, 4, device=device)).to_sparse(layout=layout)
            for part in (torch.triu, torch.tril)
        )
        values, out = x.values(), torch.zeros_like(x)
        values.add_(1)
        x.neg_()
        seen = values.clone()
        x.add_(y).mul_(2)
        torch.add(x, y, out=out)
        return seen, x, out, y.zero_(), x @ ramp(4, 2, device=device)

    on_both(change)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients_train(layer, kind):
    def train(device):
        table = layer(9, 4, sparse=True).to(device)
        optimizer = kind(table.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            for _ in range(2):
                table(torch.randint(9, (2, 3)).to(device)).square().sum().backward()
            optimizer.step()
        assert table.weight.grad.is_sparse
        return table.weight, table.weight.grad

    on_both(train)


def quantize(x, per_channel):
    if not per_channel:
        return torch.quantize_per_tensor(x, 0.1, 3, torch.quint8)
    steps = torch.arange(len(x), device=x.device)
    return torch.quantize_per_channel(x, 0.1 + steps / 10, steps, 0, torch.qint8)


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_tensors(per_channel):
    def use(device):
        q = quantize(ramp(4, 6, device=device) / 3, per_channel)
        results = q, q[1:], q[1:].clone(), q[2], q.cpu().to(device), copy.deepcopy(q)
        assert {x.device.type for x in results} == {device}
        assert q[1:].cpu().dequantize().is_cpu
        return [(x.dequantize(), x.int_repr(), x.cpu().dequantize()) for x in results]

    on_both(use)


def test_quantized_operators_and_modules():
    layer = torch.ao.nn.quantized.Linear(6, 2)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.randn(2, 6), 0.1, 0, torch.qint8), None)

    def use(device):
        q = quantize(ramp(4, 6, device=device) / 3, False)
        target = torch.quantize_per_tensor(torch.zeros(4, 6, device=device), 1.0, 0, torch.quint8)
        results = layer(q), torch.ops.quantized.add(q, q, 0.2, 0), q.T.max(), target.copy_(q)
        return [x.dequantize() for x in results]

    on_both(use)


def test_nested_tensors():
    def use(device):
        x = torch.nested.nested_tensor([ramp(2, 4, device=device), ramp(3, 4, device=device)])
        y = nn.functional.linear(x.relu() + x, ramp(5, 4, device=device)).mul_(2)
        assert y.device.type == device
        return y.unbind(), y.transpose(1, 2)[1], y.to_padded_tensor(0), y.cpu().unbind()

    on_both(use)


def test_what_is_missing_gets_one_short_message():
    x = ramp(2, 2)
    for call in (x.to_mkldnn, x.to_sparse().cos, quantize(x, False).exp):
        with pytest.raises(NotImplementedError) as caught:
            call()
        assert len(str(caught.value)) < 150
        assert "fatwood device" in str(caught.value)
