"""torch.compile(backend="fatwood") does what eager mode does."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import fatwood
import pytest
import torch
import torch.nn.functional as F
from compiling import assert_alike, check, compile_afresh, nodes
from helpers import attempt, python, ramp
from torch import nn

kept = []


@torch.library.custom_op("fatwood_tests::keep", mutates_args=())
def keep(x: torch.Tensor, count: int) -> torch.Tensor:
    kept.append(x)
    # Its layout is not the one that it is traced with.
    return (x * count).t().contiguous().t()


keep.register_fake(lambda x, count: torch.empty_like(x))


@torch.library.custom_op("fatwood_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


def test_it_is_found_by_name_with_no_import_and_no_compiler():
    program = """
import torch
compiled = torch.compile(lambda x: (x * 2).relu(), backend="fatwood")
print(compiled(torch.tensor([-1.0, 3.0])).tolist())
import fatwood
print(list(fatwood.stats()))
"""
    output = python("-c", program, env={"CXX": "/none", "CC": "/none", "PATH": ""}).stdout
    assert output.splitlines() == ["[0.0, 6.0]", "['graph::mul+relu']"]


@pytest.mark.parametrize(
    "given", [{"mode": "max-autotune", "options": None}, {"options": {"freeze": True}}]
)
def test_an_unknown_setting_is_named(given):
    with pytest.raises(Exception, match=r"has no (mode 'max-autotune'|option 'freeze')"):
        compile_afresh(torch.neg, **given)(torch.ones(2))


def test_views_leave_no_node():
    assert check(lambda x: x.t()[1:].unsqueeze(0).expand(2, -1, -1).neg(), ramp(4, 5)) == {"neg": 1}


def test_a_custom_operator_may_keep_its_input():
    compiled = compile_afresh(lambda x: keep(x + 1, x.shape[0]) + 1, dynamic=True)
    kept.clear()
    for rows in (3, 5):
        assert_alike(compiled(ramp(rows, 4)), (ramp(rows, 4) + 1) * rows + 1, strides=False)
    assert_alike(kept, [ramp(3, 4) + 1, ramp(5, 4) + 1])
    assert nodes(on_torch=True) == {"keep": 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (bump(x), x * 2)[1],
        lambda x: torch.linalg.qr(x + 1)[1].abs() * 2,
        lambda x: torch.fft.rfft(x * 2).conj().imag + 1,
        lambda x: x[x > 7].exp().sum() + x.cos(),
        lambda x: x * x.max().item() + 1,
        lambda x: (x + 1).to(torch.float8_e4m3fn).float() * 2,
        lambda x: (x + 1).view(torch.int32) + 1,
        lambda x: (x + 1).as_strided((2, 2), (1, 3), 4) * 2,
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2,
        lambda x: x + torch.tensor([1.0, 2.0, 3.0, 4.0]),
        lambda x: torch.cat([x + n for n in range(40)]) * 2,
        lambda x: (x[:0] * 2, x.new_zeros(3, 0).sum(1), x + 1),
        lambda x: (x.t().add_(1), x.shape[0], None),
        lambda x: torch.linalg.inv(x[:4] + 9 * torch.eye(4)) * 2,
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_any_graph_runs(function, dynamic):
    assert check(function, ramp(5, 4), dynamic=dynamic)


def test_a_graph_break():
    def function(x):
        x = x.sin()
        return x * 2 if x.sum() > 0 else x * 3

    assert sum(check(function, ramp(5), fullgraph=False).values()) >= 2


def test_inputs_that_overlap_only_later():
    @compile_afresh
    def bump_first(a, b):
        a.add_(10)
        return b * 2

    assert bump_first(ramp(3), ramp(3)).tolist() == [0, 2, 4]
    base = ramp(4)
    assert bump_first(base[:3], base[1:]).tolist() == [22, 24, 6]
    assert base.tolist() == [10, 11, 12, 3]


def test_outputs_alias_as_in_eager_mode_and_are_the_callers():
    compiled = compile_afresh(lambda x: (y := x + 1, y[1:], x[1:], torch.zeros(2)), freezing=True)
    x = ramp(3)
    first = compiled(x)
    first[1].fill_(7), first[2].fill_(8), first[3].fill_(9)
    second = compiled(x)
    assert [each.tolist() for each in first] == [[1, 7, 7], [7, 7], [8, 8], [9, 9]]
    assert [each.tolist() for each in second] == [[1, 9, 9], [9, 9], [8, 8], [0, 0]]


def test_a_weight_that_changes_before_the_backward_is_refused():
    layer, x = nn.Linear(4, 4), torch.ones(2, 4, requires_grad=True)
    loss = compile_afresh(layer)(x).sum()
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i[:, None] * 1),
        lambda x, i: F.cross_entropy(x[:2], i),
        lambda x, i: i // (i - 9),
    ],
)
def test_errors_are_eager_modes(function):
    compiled, x = compile_afresh(function), ramp(4, 3)
    assert_alike(compiled(x, torch.tensor([1, 2])), function(x, torch.tensor([1, 2])))
    ours, eager = (
        attempt(lambda f=f: f(x, torch.tensor([1, 9]))).error for f in (compiled, function)
    )
    assert eager
    assert (type(ours), str(ours)) == (type(eager), str(eager))


def test_random_numbers_are_eager_modes():
    def function(x):
        torch.rand(3)
        query = F.dropout(x, 0.3) + torch.randn_like(x)
        return F.scaled_dot_product_attention(query, x, x, dropout_p=0.2), torch.randint(9, (5,))

    x = torch.randn(2, 2, 20, 16, requires_grad=True)
    outcomes = []
    for side in (compile_afresh(function), function):
        torch.manual_seed(1)
        results = side(x)
        outcomes.append((results, torch.autograd.grad(results[0].sum(), x), torch.rand(2)))
    assert_alike(*outcomes, strides=False)
    assert "_attention_with_dropout_backward" in nodes()


@pytest.mark.parametrize("autocast", [False, True])
def test_training_updates_the_running_statistics(autocast):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    twin, x, outcomes = copy.deepcopy(model), torch.randn(4, 3, 10, 10), []
    for side, run in ((model, compile_afresh(model)), (twin, twin)):
        with torch.autocast("cpu", enabled=autocast):
            result = run(x)
        result.float().square().sum().backward()
        outcomes.append((result, side[0].weight.grad, side[1].bias.grad, side.state_dict()))
    assert_alike(*outcomes, tolerance=0.03 if autocast else 1e-4)
    assert "convolution_backward" in nodes() | nodes(on_torch=True)


@pytest.mark.parametrize("freezing", [False, True])
def test_new_sizes_need_no_compilation_and_threads_share_a_model(freezing):
    model = nn.TransformerEncoderLayer(32, 4, 64).eval().requires_grad_(False)
    compiled = compile_afresh(model, freezing, dynamic=True)
    compiled(torch.randn(3, 5, 32))
    inputs = [torch.randn(2 + n % 3, 2 + n, 32) for n in range(60)]
    with torch.compiler.set_stance("fail_on_recompile"), ThreadPoolExecutor(4) as threads:
        results = list(threads.map(compiled, inputs))
    assert_alike(results, [model(x) for x in inputs], 1e-4)
    assert nodes()


def layers():
    model = nn.Sequential(nn.Conv2d(16, 16, 3, bias=False), nn.Flatten(), nn.Linear(64, 32, False))
    return model.eval().requires_grad_(False)


def state(model, value):
    return {name: torch.full_like(x, value) for name, x in model.state_dict().items()}


def write_and_tell(model, value):
    for weight in model.parameters():
        weight.data.fill_(value)
        torch.autograd.graph.increment_version(weight)


UPDATES = {
    "load": lambda model, value: model.load_state_dict(state(model, value)),
    "assign": lambda model, value: model.load_state_dict(state(model, value), assign=True),
    "swap": lambda model, value: [
        setattr(w, "data", torch.full_like(w, value)) for w in model.parameters()
    ],
    "told": write_and_tell,
    "data": lambda model, value: [w.data.fill_(value) for w in model.parameters()],
}


@pytest.mark.parametrize(
    ("update", "freezing"), [*((name, True) for name in list(UPDATES)[:-1]), ("data", False)]
)
def test_changes_to_weights_are_seen(update, freezing):
    model = layers()
    compiled, x = compile_afresh(model, freezing), torch.ones(8, 16, 4, 4)
    for value in (1, 2, 3, 4):
        UPDATES[update](model, value)
        assert_alike(compiled(x), torch.full((8, 32), 144.0 * 64 * value**2))


def test_models_that_share_a_graph_each_pack_once(own_products):
    models, x = [layers(), layers()], torch.randn(8, 16, 4, 4)
    compiled = compile_afresh(lambda model: model(x), freezing=True)
    for model in models * 3:
        assert_alike(compiled(model), model(x))
    assert nodes()["pack"] == 4


def test_packed_weights_are_shared_by_graphs_and_go_with_the_model(own_products, enabled):
    def in_use():
        gc.collect()
        return (fatwood.memory_stats()["in_use"] - start) / 2**22

    start = 0
    start = in_use() * 2**22
    layer = nn.Linear(1024, 1024).requires_grad_(False)
    compiled = compile_afresh(lambda layer, x: layer(x), freezing=True, dynamic=False)
    for rows in (8, 9, 10):
        compiled(layer, torch.ones(rows, 1024))
    assert 2 <= in_use() < 2.2
    del layer
    assert in_use() < 0.2


def test_peak_memory_is_at_most_eager_modes():
    program = """
import sys, torch, fatwood
fatwood.enable()
torch.set_num_threads(1)  # On a busy machine, how many take part and need scratch would vary.
layers = (m for _ in range(8) for m in (torch.nn.Linear(1024, 1024), torch.nn.GELU()))
model = torch.nn.Sequential(*layers)
run = torch.compile(model, backend="fatwood") if sys.argv[1] == "compiled" else model
x = torch.randn(1024, 1024)
with torch.no_grad():
    run(x)
print(fatwood.memory_stats()["peak"])
run(x).square().mean().backward()
print(fatwood.memory_stats()["peak"])
"""
    ours, eager = (python("-c", program, side).stdout.split() for side in ("compiled", "eager"))
    scratch = 2**15  # An epilogue's.
    assert all(int(a) <= int(b) + scratch for a, b in zip(ours, eager, strict=True)), (ours, eager)
