"""LSTMs, GRUs and plain RNNs against stock in float64, and the fused cells likewise."""

import copy
from functools import partial
from random import Random

import fatwood
import pytest
import torch
from fatwood._samples import make_arguments, resolve, tensors_in
from fatwood._samples.accuracy import widen
from helpers import aten, compare
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*(dropout option|projections)")

KINDS = {
    "lstm": nn.LSTM,
    "projected": partial(nn.LSTM, proj_size=2),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": partial(nn.RNN, nonlinearity="relu"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def calls(name="fatwood::rnn_layer"):
    return sum(fatwood.stats().get(name, {}).values())


def states_for(module, batch):
    count, dtype = module.num_layers * (1 + module.bidirectional), module.weight_hh_l0.dtype
    widths = [module.proj_size or module.hidden_size, module.hidden_size]
    return [
        torch.randn(count, batch, n, dtype=dtype) for n in widths[: 1 + (module.mode == "LSTM")]
    ]


def run(module, x, *states, lengths=None):
    if lengths:
        x = pack_padded_sequence(x, lengths, module.batch_first)
    output, final = module(x, (states if len(states) > 1 else states[0]) if states else None)
    return [output.data if lengths else output, *tensors_in(final)]


def with_gradients(module, inputs, lengths=None, used=(True, True, True)):
    """Return the results, the gradients, and the generator's state."""
    torch.manual_seed(1)
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = run(module, *inputs, lengths=lengths)
    # Halves hold these weights exactly.
    loss = sum(
        (y * (torch.arange(y.numel()).view(y.shape) % 7 - 3)).sum()
        for y, is_used in zip(results, used, strict=False)
        if is_used
    )
    return (
        results,
        torch.autograd.grad(loss, [*inputs, *module.parameters()]),
        torch.get_rng_state(),
    )


def assert_near(got, exact, epsilons):
    """Each element is within so many epsilons of its tensor's largest."""
    for ours, theirs in zip(got, exact, strict=True):
        largest = theirs.abs().max().item() if theirs.numel() else 0
        bound = epsilons * torch.finfo(ours.dtype).eps * max(largest, 1)
        assert_close(ours.double(), theirs, rtol=0, atol=bound)


@each_kind
@pytest.mark.parametrize("seed", range(12))
def test_results_and_gradients_are_stocks(kind, seed):
    choose = Random(f"{kind} {seed}").choice
    torch.manual_seed(seed)
    steps, batch, features = choose([4, 5, 9]), choose([1, 2, 5, 19]), choose([1, 7, 32])
    dtype, layers = choose([torch.float32, torch.float64]), choose([1, 2, 3])
    module = KINDS[kind](
        features,
        choose([3, 16, 37, 150]),
        layers,
        bias=choose([True, True, False]),
        batch_first=choose([True, False]),
        dropout=choose([0, 0.5]),
        bidirectional=choose([True, False]),
        dtype=dtype,
    )
    x = torch.randn(*((batch, steps) if module.batch_first else (steps, batch)), features)
    inputs = [x.to(dtype), *choose([[], states_for(module, batch)])]
    shorter = sorted((choose(range(1, steps + 1)) for _ in range(batch - 1)), reverse=True)
    lengths = choose([None, [steps, *shorter]])
    options = lengths, choose([(True, True, True), (True, False, False), (False, True, False)])
    stock = with_gradients(module, inputs, *options)
    exact = with_gradients(copy.deepcopy(module).double(), widen(inputs), *options)
    with fatwood.enable():
        ours = with_gradients(module, inputs, *options)
        torch.manual_seed(1)
        with torch.inference_mode():
            inferred = run(module, *inputs, lengths=lengths)
    assert (calls(), calls("fatwood::rnn_layer_backward")) == (2 * layers, layers)
    assert_near(ours[0], exact[0], 16)
    assert_near(ours[1], exact[1], 64)
    assert torch.equal(ours[2], stock[2])
    assert all(map(torch.equal, inferred, ours[0]))
    assert [y.stride() for y in ours[0]] == [y.stride() for y in stock[0]]


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_once(kind, dtype):
    module = KINDS[kind](5, 20, bidirectional=True, dtype=dtype)
    inputs = [torch.randn(30, 3, 5, dtype=dtype), *states_for(module, 3)]
    exact = with_gradients(copy.deepcopy(module).double(), widen(inputs))
    with fatwood.enable():
        ours = with_gradients(module, inputs)
    assert calls() == 1
    assert_near([*ours[0], *ours[1]], [*exact[0], *exact[1]], 0.51)


@each_kind
def test_the_number_of_threads_changes_no_bit(kind, enabled):
    module, before = KINDS[kind](8, 280), torch.get_num_threads()
    try:
        for batch in (1, 5, 50):
            x, outcomes = torch.randn(6, batch, 8), []
            for threads in (1, 2, 5):
                torch.set_num_threads(threads)
                outcomes.append(tensors_in(with_gradients(module, [x])))
            assert all(all(map(torch.equal, outcomes[0], other)) for other in outcomes[1:])
    finally:
        torch.set_num_threads(before)


@each_kind
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
def test_special_values_stay_in_their_sequence(kind, special):
    module, x = KINDS[kind](3, 9, dtype=torch.float64), torch.randn(5, 4, 3, dtype=torch.float64)
    x[2, 1, 0] = special
    assert "fatwood::rnn_layer" in compare(lambda: run(module, x)).calls


def penalty(module, x, lengths):
    x = x.clone().requires_grad_()
    # The state depends on the input too, and the same weights serve twice.
    states = [torch.ones_like(s) * x.mean() for s in states_for(module, 2)]
    y = run(module, x, *run(module, x, *states, lengths=lengths)[1:])[0]
    leaves = [x, *module.parameters()]
    slopes = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
    return slopes, torch.autograd.grad(sum(s.square().sum() for s in slopes), leaves)


@each_kind
@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_double_backward(kind, lengths):
    module = KINDS[kind](3, 4, 2, bidirectional=True, dtype=torch.float64)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    assert "fatwood::rnn_layer" in compare(partial(penalty, module, x, lengths)).calls


def tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def under_autocast(function, x):
    with torch.autocast("cpu"):
        return function(x)


def vmapped_backward(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return torch.vmap(lambda v: torch.autograd.grad(y, x, v))(torch.stack([y, y.cos()]).detach())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(
    "transform",
    [
        tangent,
        under_autocast,
        vmapped_backward,
        lambda f, x: torch.func.jacrev(f)(x),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: make_fx(f)(x)(x.cos()),
        lambda f, x: torch.utils.checkpoint.checkpoint(f, x, use_reentrant=False),
    ],
)
def test_transforms_still_work(kind, transform):
    module = KINDS[kind](3, 4, 2, dtype=torch.float64).requires_grad_(False)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    wanted = transform(lambda x: module(x)[0], x)
    with fatwood.enable():
        assert_close(transform(lambda x: module(x)[0], x), wanted)


@pytest.mark.parametrize("frozen", [False, True])
def test_what_stock_does_not_save_may_be_changed(frozen):
    module = nn.GRU(3, 4, batch_first=True).requires_grad_(not frozen)
    x = torch.randn(2, 5, 3, requires_grad=True)

    def gradient():
        given = x.clone()
        y, final = module(given)
        given.zero_()
        return torch.autograd.grad(y.mul_(2).sum() + final.mul_(3).sum(), x), final.detach_()

    assert "fatwood::rnn_layer_backward" in compare(gradient).calls


def test_one_step_of_a_plain_rnn_is_left_to_stock():
    assert "fatwood::rnn_layer" not in compare(partial(nn.RNN(3, 4), torch.randn(1, 2, 3))).calls


def test_odd_and_invalid_calls_are_stocks():
    module, x, hx = nn.GRU(3, 4), torch.randn(5, 2, 3), torch.randn(1, 2, 4)
    options = module._flat_weights, True, 1, 0.0, False, False
    for call in (
        lambda: module(x[:, 0]),
        lambda: module(x[:0]),
        lambda: module(x[:, :0]),
        lambda: torch.gru(x[..., :2], hx, *options, False),
        lambda: torch.gru(x.double(), hx, *options, False),
        lambda: torch.gru(x, hx[:, :1], *options, False),
        lambda: torch.gru(x, hx.repeat(2, 1, 1), *options, False),
        lambda: torch.gru(x, hx, options[0], False, *options[2:], False),
        lambda: torch.gru(x.flatten(0, 1), torch.tensor([2, 2, 1]), hx, *options),
        lambda: torch.gru(x.flatten(0, 1), torch.tensor([2] * 6), hx, *options),
    ):
        compare(call)


@each_kind
@pytest.mark.parametrize("sizes", [None, [2, 2, 1]])
def test_the_operators_pass_opcheck(kind, sizes):
    module = KINDS[kind](3, 4, bidirectional=True, bias=sizes is None)
    x, (hx, cx, *_) = torch.randn((5, 3) if sizes else (4, 2, 3)), [*states_for(module, 2), None]
    layer = module._flat_weights, module.mode.lower(), sizes
    with fatwood.enable():
        forward, backward = torch.ops.fatwood.rnn_layer, torch.ops.fatwood.rnn_layer_backward
        checks = ("test_schema", "test_faketensor", "test_autograd_registration")
        torch.library.opcheck(forward, (x, hx, cx, *layer, True), test_utils=checks)
        with torch.no_grad():
            *results, workspace = forward(x, hx, cx, *layer, True)
            arguments = x, workspace, *results, *layer, (True, True)
            torch.library.opcheck(backward, arguments, test_utils=checks[:2])


def stock_cell(name, input_gates, hidden_gates, state, input_bias, hidden_bias):
    """With weights of one and of zero, and a bias for each row, it takes the gates as they are."""
    count = input_gates.shape[1]
    weights = torch.eye(count).to(state), state.new_zeros(count, state.shape[1])
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    cell = getattr(torch, f"{name}_cell")
    states = (state, state) if name == "lstm" else state
    return tensors_in(cell(input_gates, states, *weights, None, hidden_gates))


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize("seed", range(16))
def test_a_fused_cell_and_its_backward(name, seed):
    overload = f"aten::_thnn_fused_{name}_cell"
    given, _ = make_arguments(overload, seed, large=seed == 2)

    def both_ways(cell, arguments):
        arguments = [x if x is None else x.nan_to_num(0, 3, -3).requires_grad_() for x in arguments]
        results = cell(*arguments)[: 1 + (name == "lstm")]
        loss = sum((y * (torch.arange(y.shape[1]) % 3 - 1)).sum() for y in results[: 1 + seed % 2])
        return *results, *torch.autograd.grad(loss, tensors_in(arguments))

    exact = both_ways(partial(stock_cell, name), widen(given))
    with fatwood.enable():
        ours = both_ways(resolve(overload), given)
    assert calls(overload) == calls(overload + "_backward" + "_impl" * (name == "lstm")) == 1
    # The workspace has the dtype of the rest, so a half's gradients come from rounded gates.
    assert_near(ours, exact, 16 if given[0].itemsize > 2 else 4)


def test_a_fused_backward_of_no_gradients_gives_none(enabled):
    state, workspace = torch.ones(2, 3), torch.ones(2, 12)
    backward = aten._thnn_fused_lstm_cell_backward_impl
    assert backward(None, None, state, state, workspace, True) == (None, None, None)
