"""What a program expects of any device."""

import copy
import io
import re
import threading
from pathlib import Path

import fatwood
import pytest
import torch
import torch.nn.functional as F
from comparing import DEVICE, on_both, ramp, same
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.float8_e4m3fn, torch.bfloat16, torch.complex128]
)
def test_tensors_travel_both_ways(dtype):
    x = ramp(4, 6, device="cpu").to(dtype)
    for view in (x, x.T, x[1:, ::2], x[:1].expand(3, 6), x[0, 0], x[:0]):
        there = view.fatwood()
        assert (there.device, there.is_fatwood) == (torch.device(DEVICE, 0), True)
        assert_close(there.cpu(), view.clone(), check_stride=True)
        assert_close(there.to("cpu", torch.complex64), view.to(torch.complex64))
    assert_close(x.to(DEVICE)[1:, ::2].cpu(), x[1:, ::2])


def test_copies_honour_views_and_lazy_conjugates():
    def copies(device):
        target = torch.zeros(4, 6, dtype=torch.complex64, device=device)
        source = torch.randn(4, 3, dtype=torch.complex64)
        target[:, ::2] = source.conj()
        target[:, 1::2].conj().copy_(source.to(device))
        back = torch.zeros(6, 8, dtype=torch.complex128)
        back[:, ::2].copy_(target.T, non_blocking=True)
        return target, back, target.conj().imag.cpu()

    on_both(copies)


def test_factories_views_and_resizing():
    def make(device):
        x = torch.tensor([[1, 2], [3, 4]], device=device)
        view = x.view(4)
        x.resize_(5000)[4:] = 7
        x[0] = 9
        other = torch.empty(0, dtype=x.dtype, device=device).set_(x.untyped_storage(), 2, [2])
        made = (
            torch.eye(3, device=device),
            torch.tril_indices(3, 3, device=device),
            torch.full([2], 1.5, device=device),
        )
        assert {t.device.type for t in (*made, other, x.clone().set_())} == {device}
        return x, view, other, made, x.unfold(0, 2, 999), x[1].item(), x[:3].tolist()

    on_both(make)


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(3, device=DEVICE).isnan().all()
        assert torch.ones(2, device=DEVICE).resize_(4).isnan().tolist() == [False] * 2 + [True] * 2
    finally:
        torch.use_deterministic_algorithms(False)


def test_histc_takes_integers_as_on_cuda():
    counts = torch.tensor([0, 3, 3, 1, 9], dtype=torch.int32, device=DEVICE).histc(4, 0, 3)
    same(counts, torch.tensor([1, 1, 0, 2], dtype=torch.int32))


def test_printing():
    assert str(ramp(2) / 2) == "tensor([0.0000, 0.5000], device='fatwood:0')"


def test_in_place_out_and_aliased_arguments():
    def calls(device):
        x, y, z = ramp(4, 6, device=device), ramp(8, device=device), ramp(6, device=device)
        x[:, ::2].add_(x[:, 1::2])
        torch.erfinv(x[0] / 99, out=x[3])
        y.mul_(y).lgamma_()
        torch.aminmax(x, dim=1, out=(y[::2], y[1::2]))
        z[:1].expand(4).fill_(5)
        grown = torch.linalg.cross(x[:2, :3], x[:2, 3:], out=z[4:4])
        mean, variance = torch.zeros(6, device=device), torch.ones(6, device=device)
        F.batch_norm(x, mean, variance, training=True)
        torch._foreach_add_([x[0], x[0]], 1)
        return x, y, z, grown, mean, variance, x._version, y._version

    on_both(calls)


def test_a_refused_call_writes_nothing():
    x = ramp(4)
    with pytest.raises(RuntimeError, match="memory"):
        x[1:].lerp_(x[:-1], 0.5)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        x.index_add_(0, torch.tensor([0, 9], device=DEVICE), ramp(2) + 1)
    same(x, ramp(4))


def test_only_lone_numbers_and_indices_may_be_on_the_cpu():
    x, lone = ramp(3), torch.tensor(2.0)
    same(lone * x + lone, torch.tensor([2.0, 4, 6]))
    same(torch.lerp(x, x + 1, lone), torch.tensor([2.0, 3, 4]))
    same(x[torch.tensor([2, 0])], torch.tensor([2.0, 0]))
    host = torch.ones(3)
    for mix in (
        lambda: x + host,
        lambda: host.lerp_(x, 0.5),
        lambda: lone.add_(x[0]),
        lambda: torch.cat([host, x]),
        lambda: F.conv1d(x.view(1, 1, 3), host.view(1, 1, 3)),
        lambda: torch._foreach_add([x], [host]),
    ):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            mix()
    same(torch._foreach_neg([x, host]), [-x, -host])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False),
            nn.BatchNorm2d(8),
            nn.Upsample(scale_factor=2),
            nn.MaxPool2d(4),
        )
        self.lstm, self.gru = nn.LSTM(9, 8, batch_first=True), nn.GRU(8, 8, batch_first=True)
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        self.embedding, self.head = nn.Embedding(5, 8), nn.Linear(8, 5)
        self.head.weight = self.embedding.weight

    def forward(self, image, tokens):
        x = self.gru(self.lstm(self.image(image).flatten(2))[0])[0] + self.embedding(tokens)
        padding = torch.arange(8, device=x.device) >= torch.tensor([[8], [5]], device=x.device)
        return F.cross_entropy(self.head(self.encoder(x, src_key_padding_mask=padding)).mT, tokens)


def batch(device):
    generator = torch.Generator().manual_seed(2)
    return torch.randn(2, 3, 8, 8, generator=generator).to(device), torch.randint(
        5, (2, 8), generator=generator
    ).to(device)


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("fused", [None, True])
def test_a_model_trains_and_infers_as_on_the_cpu(enabled, fused):
    if enabled:
        fatwood.enable()

    def train(device):
        model = Model()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        model.to(device)
        assert model.head.weight is model.embedding.weight
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(model(*batch(device)))
            losses[-1].backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        with torch.inference_mode():
            return losses, model.eval()(*batch(device)), model.image[1].running_var

    on_both(train, rtol=1e-4, atol=1e-4)
    assert "aten::_scaled_dot_product_flash_attention_for_cpu" in fatwood.stats()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_run_the_fused_cells(kind):
    def gradients(device):
        layer = kind(3, 9, bidirectional=True).to(device)
        x = torch.randn(4, 2, 3).to(device).requires_grad_()
        slopes = torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))
        [slope] = torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return slopes, torch.autograd.grad(slope.square().sum(), x)

    on_both(gradients, rtol=1e-4, atol=1e-5)
    cells = [tiers for name, tiers in fatwood.stats().items() if "_thnn_fused" in name]
    assert len(cells) == 2
    assert not any("torch" in tiers for tiers in cells)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_under_autocast(kind):
    layer, x = kind(3, 9).to("fatwood"), torch.randn(4, 2, 3).to("fatwood").requires_grad_()
    plain = layer(x)[0]
    with torch.autocast("fatwood", torch.bfloat16):
        mixed = layer(x)[0]
    ours, wanted = ((y.float(), *torch.autograd.grad(y.sum(), x)) for y in (mixed, plain))
    torch.testing.assert_close(ours, wanted, rtol=0, atol=0.03)


def test_optimizers_use_foreach_by_default():
    weight = nn.Parameter(ramp(3))
    weight.grad = ramp(3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.optim.Adam([weight]).step()
    assert "aten::_foreach_lerp_" in {event.name for event in profile.events()}


def test_a_backward_stays_on_the_calling_thread():
    def backward():
        x = ramp(3).requires_grad_()
        x.register_hook(lambda _: threads.append(threading.current_thread()))
        x.sum().backward()

    threads, other = [], threading.Thread(target=backward)
    backward()
    other.start()
    other.join()
    assert threads == [threading.current_thread(), other]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_follows_the_cpu(dtype):
    def cast(device):
        x, weight = torch.randn(4, 4).to(device), torch.randn(4, 4).to(device).requires_grad_()
        with torch.autocast(device, dtype):
            y = F.linear(x, weight)
            results = [
                y,
                y @ x,
                y.prod(),
                torch.cat([x, y]),
                torch.cat([y, y]),
                x.double() @ x.double(),
                y.relu(),
                F.conv1d(x, weight[:, :, None]),
                F.scaled_dot_product_attention(x[None], x[None], y[None]),
                F.mse_loss(y, x),
            ]
        return results, torch.autograd.grad(results[-1], weight)

    on_both(cast, rtol=0.05, atol=0.05)


def test_a_gradient_scaler_skips_an_overflowed_step():
    weight, scaler = nn.Parameter(ramp(2)), torch.amp.GradScaler(DEVICE)
    optimizer = torch.optim.SGD([weight], lr=1)
    for factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    same(weight.detach(), ramp(2) - 1)
    assert scaler.get_scale() == 2**15


def test_random_numbers_have_a_generator_of_their_own():
    on_both(
        lambda device: (
            torch.randn(40, device=device),
            torch.randperm(9, device=device),
            F.dropout(ramp(50, device=device)),
            torch.rand(3, device=device, generator=torch.Generator(device).manual_seed(5)),
        )
    )
    host, state = torch.get_rng_state(), torch.fatwood.get_rng_state()
    first = F.dropout(ramp(50))
    assert not torch.equal(first, F.dropout(ramp(50)))
    torch.fatwood.set_rng_state(state)
    with torch.random.fork_rng(device_type=DEVICE, devices=[0]):
        torch.fatwood.manual_seed(3)
        assert torch.fatwood.initial_seed() == 3
    assert torch.equal(first, F.dropout(ramp(50)))
    assert torch.equal(host, torch.get_rng_state())
    twin = copy.deepcopy(torch.fatwood.default_generators[0])
    same(torch.rand(2, device=DEVICE, generator=twin), torch.rand(2, device=DEVICE))
    with pytest.raises(RuntimeError, match="Expected a 'fatwood' device type for generator"):
        torch.rand(1, device=DEVICE, generator=torch.Generator())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    x = torch.ones(256, device=DEVICE, requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    state = torch.fatwood.get_rng_state()
    y.sum().backward()
    assert set(y.tolist()) == {0, 2}
    assert x.grad.tolist() == y.tolist()
    assert torch.equal(state, torch.fatwood.get_rng_state())


@pytest.mark.built_in_only
def test_the_module_has_what_pytorch_looks_up_on_a_device_module():
    holder = r"(?:device_mod|device_module|device_handle)"
    lookup = re.compile(rf'{holder}(?:\([^()]*\))?\.(\w+)|attr\(\s*[\w.]*{holder},\s*"(\w+)"')
    wanted = {
        "".join(names)
        for path in Path(torch.__file__).parent.rglob("*.py")
        if "device_" in (source := path.read_text(errors="replace"))
        for line in source.splitlines()
        if "device_mod" in line or "device_handle" in line
        for names in lookup.findall(line)
    }
    assert {"_initialized", "current_stream"} <= wanted
    not_for_this_device = {
        *("sparse", "MemPool", "use_mem_pool"),  # PyTorch's own tests, and symmetric memory.
        *("set_rng_ctx", "unset_rng_ctx"),  # HPU alone.
        *("Scheduling", "PythonWrapperCodegen", "CppWrapperCodegen", "WrapperFxCodegen"),
        "_inductor_backend_init",  # These five are for a device that Inductor compiles for.
        "_utils",  # Without it, torch.load parses the device's name itself.
        *("_sleep", "__wrapped__"),  # PyTorch's own tests, and a cache's attribute.
    }
    assert wanted - not_for_this_device - set(dir(torch.fatwood)) == set()


def test_saving_and_copying_keep_shared_memory():
    x, file = ramp(3, 4), io.BytesIO()
    torch.save([x, x.T[1:]], file)
    for place in (None, "cpu", DEVICE, "deepcopy"):
        file.seek(0)
        whole, part = (
            copy.deepcopy([x, x.T[1:]])
            if place == "deepcopy"
            else torch.load(file, map_location=place)
        )
        assert whole.device.type == ("cpu" if place == "cpu" else DEVICE)
        whole += 1
        same(part, x.T[1:] + 1)


def test_the_usual_calls_of_an_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == DEVICE
    assert torch.get_device_module() is torch.fatwood
    count = torch.accelerator.device_count()
    with torch.fatwood.device(count - 1):
        assert torch.ones(1, device=DEVICE).device.index == count - 1
    assert torch.fatwood.current_device() == 0
    with pytest.raises(RuntimeError, match="there is no device"):
        torch.ones(1, device=f"{DEVICE}:{count}")
    before = torch.fatwood.memory_allocated()
    x = torch.ones(1 << 20, device=DEVICE).erfinv()
    assert (
        torch.accelerator.memory_allocated() == before + x.nbytes <= torch.fatwood.memory_reserved()
    )
    assert f"{before + x.nbytes} bytes allocated" in torch.fatwood.memory_summary()
    assert torch.fatwood.get_device_properties(0).name == torch.fatwood.get_device_name()
    del x
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.fatwood.memory_allocated() == before < torch.fatwood.max_memory_allocated()
    [pinned] = torch.utils.data.DataLoader([torch.ones(2)], pin_memory=True)
    assert pinned.is_pinned()
    assert torch.from_numpy(pinned.numpy()[:, 1:]).is_pinned()
    assert not torch.ones(2).is_pinned()


def test_streams_and_events():
    side, start, end = (
        torch.Stream(),
        torch.Event(enable_timing=True),
        torch.Event(enable_timing=True),
    )
    x = torch.zeros(300_000, device=DEVICE)
    ones = x + 1
    start.record()
    with torch.fatwood.stream(side):
        assert torch.fatwood.current_stream() == side != torch.fatwood.default_stream()
        x.lerp_(ones, 0.5).record_stream(side)
    torch.fatwood.current_stream().wait_stream(side)
    same(x.cpu(), torch.full(x.shape, 0.5))
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0


def test_running_out_of_memory_is_survived():
    with pytest.raises(RuntimeError, match="memory"):
        torch.empty(1 << 50, device=DEVICE)
    assert ramp(3).sum() == 3


def test_another_library_s_cpu_operator_runs():
    @torch.library.custom_op("tests::double", mutates_args=["x"], device_types="cpu")
    def double(x: torch.Tensor) -> torch.Tensor:
        x.numpy()[...] *= 2
        return x + 1

    x = ramp(4)
    same((double(x[::2]), x), (torch.tensor([1.0, 5]), torch.tensor([0.0, 1, 4, 3])))
    assert fatwood.stats()["tests::double"] == {"torch": 1}


def test_registering_again(library):
    fatwood.register_device(library)
    with pytest.raises(RuntimeError, match="already registered"):
        fatwood.register_device("another.so")
