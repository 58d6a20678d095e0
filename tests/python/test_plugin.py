"""enable(), disable() and stats(), and PyTorch's features under them."""

import copy
import re
import threading
import warnings

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_fatwood_ran, compare, python, tiers_used
from torch import nn


def taken_over():
    x = torch.ones(3)
    fatwood.reset_stats()
    x.lerp(x, 0.5), x.lerp(x, x), x.lerp_(x, 0.5), x.sigmoid(), x.sigmoid_()
    return {overload.removeprefix("aten::") for overload in fatwood.stats()}


EVERYTHING = {"lerp.Scalar", "lerp.Tensor", "lerp_.Scalar", "sigmoid", "sigmoid_"}


def test_operators_are_all_the_cpu_overloads_of_their_names():
    for name in fatwood.operators():
        packet = getattr(torch.ops.aten, name.removeprefix("aten::").partition(".")[0])
        overloads = {getattr(packet, overload).name() for overload in packet.overloads()}
        # TorchScript has overloads on plain numbers, which the dispatcher does not know.
        known = filter(torch._C._dispatch_has_kernel, overloads)
        on_cpu = {o for o in known if torch._C._dispatch_has_kernel_for_dispatch_key(o, "CPU")}
        # These only read their lengths, and call the other overload.
        on_cpu -= {"aten::_ctc_loss.Tensor", "aten::_ctc_loss_backward.Tensor"}
        assert on_cpu <= set(fatwood.operators())


def test_enable_and_disable_are_idempotent_and_silent(capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fatwood.enable(), fatwood.enable()
        assert taken_over() == EVERYTHING
        fatwood.disable(), fatwood.disable()
    assert taken_over() == set()
    assert capfd.readouterr() == ("", "")


def test_every_kernel_is_installed_once_and_stays():
    with fatwood.enable():
        dumps = list(map(torch._C._dispatch_dump, fatwood.operators()))
    assert all(re.search(r"^CPU: .*fatwood/binding/", dump, re.MULTILINE) for dump in dumps)
    assert list(map(torch._C._dispatch_dump, fatwood.operators())) == dumps
    fatwood.enable()
    assert list(map(torch._C._dispatch_dump, fatwood.operators())) == dumps


def test_a_programs_own_kernels_stay_in_force():
    python(
        "-c",
        """
import torch, fatwood
def replace(name, key="CPU"):
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, lambda x, *_: torch.full_like(x, 7.0), key)
    return library
def results(device="cpu"):
    x = torch.zeros(1, device=device)
    fatwood.reset_stats()
    return [y.item() for y in (x.sigmoid(), torch.ops.aten.add.Scalar(x, 1), x.tanh())]
earlier = [replace("sigmoid"), replace("add.Scalar", "CompositeExplicitAutograd")]
fatwood.enable()
assert results() == [7, 7, 0] and "aten::tanh" in fatwood.stats()
later = replace("tanh")
for switch in (list, fatwood.disable, fatwood.enable, fatwood.register_device):
    switch()
    assert results() == [7, 7, 7]
assert results("fatwood")[0] == 7
del earlier, later
assert results() == results("fatwood") == [0.5, 1, 0]
fatwood.enable()
assert results() == [0.5, 1, 0]
assert {"aten::sigmoid", "aten::add.Scalar", "aten::tanh"} <= set(fatwood.stats())
""",
    )


def test_with_restores_what_was_in_force():
    with fatwood.enable(only=["sigmoid"]):
        with pytest.raises(KeyError), fatwood.enable():
            raise KeyError
        assert taken_over() == {"sigmoid", "sigmoid_"}
    assert taken_over() == set()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"only": "lerp"}, {"lerp.Scalar", "lerp.Tensor", "lerp_.Scalar"}),
        ({"only": ["aten::lerp_.Scalar", "sigmoid_"]}, {"lerp_.Scalar", "sigmoid_"}),
        ({"only": []}, set()),
        ({"exclude": ["aten::lerp"]}, {"sigmoid", "sigmoid_"}),
        ({"only": ["lerp"], "exclude": ["lerp.Tensor"]}, {"lerp.Scalar", "lerp_.Scalar"}),
    ],
)
def test_only_and_exclude(options, wanted):
    fatwood.enable(**options)
    assert taken_over() == wanted


def test_a_bad_name_changes_nothing():
    with pytest.raises(ValueError, match="'lrep'"):
        fatwood.enable(exclude=["lrep"])
    with pytest.raises(TypeError, match="operator names"):
        fatwood.enable(only=[torch.lerp])
    assert taken_over() == set()


def test_stats_count_every_call_from_every_thread(enabled):
    x = torch.rand(8)
    fatwood.reset_stats()
    threads = [threading.Thread(target=lambda: [x.sigmoid() for _ in range(500)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with pytest.raises(RuntimeError):
        x.lerp(x[:3], 0.5)
    (tier,) = tiers_used() - {"torch"}
    assert fatwood.stats() == {"aten::sigmoid": {tier: 2000}, "aten::lerp.Scalar": {"torch": 1}}
    fatwood.reset_stats()
    assert fatwood.stats() == {}


def model_of(x):
    return F.interpolate(x.sigmoid().lerp(x, 0.25), scale_factor=2)


def in_inference_mode(x):
    with torch.inference_mode():
        return model_of(x).sigmoid_()


def under_autocast(x):
    with torch.autocast("cpu"):
        return model_of(F.linear(x, torch.eye(4)))


def on_lazy_views(x):
    z = torch.complex(x, x + 1)
    assert z.conj().imag.is_neg()
    return (
        torch.addcmul(z.conj(), z, z.conj()),
        z.conj().imag.sigmoid(),
        z.clone().conj().lerp_(z, 0.25),
    )


def on_a_lazy_clone(x):
    original = x.clone()
    return original, original._lazy_clone().sigmoid_()


def compiled(x):
    torch.compiler.reset()
    return torch.compile(model_of, backend="aot_eager", fullgraph=True)(x)


@pytest.mark.parametrize(
    "feature",
    [
        in_inference_mode,
        under_autocast,
        on_lazy_views,
        on_a_lazy_clone,
        compiled,
        lambda x: torch.vmap(model_of)(torch.stack([x, -x])),
        lambda x: torch.func.jvp(model_of, (x,), (x,)),
        torch.func.hessian(lambda t: model_of(t).square().sum()),
    ],
)
def test_pytorch_features(feature):
    x = torch.randn(1, 2, 4)
    feature(x)  # Some warn the first time.
    outcome = compare(lambda: feature(x))
    assert not outcome.error
    # PyTorch resolves a lazy view by a copy of its own.
    tiers = [tier for name, used in outcome.calls.items() if name != "aten::copy_" for tier in used]
    assert tiers
    assert "torch" not in tiers


def test_inductor(enabled):
    x = torch.randn(1, 2, 4, requires_grad=True)
    results = [
        (y := model(x), *torch.autograd.grad(y.sum(), x))
        for model in (torch.compile(model_of), model_of)
    ]
    torch.testing.assert_close(*results)


def test_autograd_notices_a_saved_tensor_changed_in_place(on_fatwood):
    y = torch.ones(3, requires_grad=True).sigmoid()
    y.detach().lerp_(torch.zeros(3), 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_profiler_sees_calls_and_pooled_memory(enabled):
    x = torch.ones(1 << 20)
    with torch.profiler.profile(profile_memory=True) as profile:
        x.sigmoid()
    (event,) = (event for event in profile.key_averages() if event.key == "aten::sigmoid")
    assert (event.count, event.cpu_memory_usage) == (1, x.nbytes)


@pytest.mark.skipif(not hasattr(torch.Tensor, "refine_names"), reason="no named tensors")
def test_names_propagate(enabled):
    assert torch.ones(2, 3, names=("N", "C")).sigmoid().names == ("N", "C")


def test_training_follows_stocks_trajectory():
    initial = nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.Sigmoid(), nn.Upsample(scale_factor=2), nn.Conv1d(4, 1, 3)
    )

    def train():
        torch.manual_seed(1)
        model = copy.deepcopy(initial)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(30):
            optimizer.zero_grad()
            F.dropout(model(torch.randn(2, 2, 16))).square().mean().backward()
            optimizer.step()
        return list(model.parameters())

    train()
    assert not compare(train).error
    assert_fatwood_ran()
    assert {"aten::lerp_.Scalar", "aten::addcdiv_", "aten::upsample_nearest1d_backward"} <= set(
        fatwood.stats()
    )


PROGRAM = "import torch, fatwood; torch.empty(999).sigmoid(); print(fatwood.stats())"


def test_importing_fatwood_does_not_import_torch():
    python("-c", "import sys, fatwood; assert fatwood.operators() and 'torch' not in sys.modules")


def test_the_environment_enables_and_forces_a_tier():
    assert python("-c", PROGRAM).stdout == "{}\n"
    run = python("-c", PROGRAM, env={"FATWOOD": 1, "FATWOOD_ISA": "portable"})
    assert (run.stdout, run.stderr) == ("{'aten::sigmoid': {'portable': 1}}\n", "")


def test_enable_before_torch_is_imported_under_autoload():
    run = python("-c", "import fatwood; fatwood.enable(only='lerp');" + PROGRAM, env={"FATWOOD": 1})
    assert run.stdout == "{}\n"


def test_an_impossible_tier_is_a_clear_error():
    for tier in ("sse9", "neon" if "avx2" in fatwood._library.tiers().values() else "avx2"):
        run = python(
            "-c", "import fatwood; fatwood.enable()", env={"FATWOOD_ISA": tier}, check=False
        )
        assert "RuntimeError: FATWOOD_ISA" in run.stderr
        assert tier in run.stderr
