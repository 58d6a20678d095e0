"""Operators on lists, and the optimizers that use them."""

import copy
import math
from functools import partial

import fatwood
import pytest
import torch
from helpers import (
    FLOATS,
    OPERATORS,
    assert_fatwood_ran,
    assert_near_stock_or_float64,
    attempt_on_both,
    compare,
)
from torch.testing._internal import common_methods_invocations as databases

FOREACH_INFOS = [
    info
    for kind in ("unary", "binary", "pointwise", "reduce", "other")
    for info in getattr(databases, f"foreach_{kind}_op_db")
    if info.name in OPERATORS
]

SETTINGS = {
    "SGD": (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.01, "nesterov": True}),
    "plain SGD": (torch.optim.SGD, {"maximize": False}),
    "Adam": (torch.optim.Adam, {"weight_decay": 0.01, "amsgrad": True}),
    "AdamW": (torch.optim.AdamW, {}),
    "Adagrad": (torch.optim.Adagrad, {"lr_decay": 0.01, "weight_decay": 0.01}),
}


@pytest.mark.parametrize("info", FOREACH_INFOS, ids=lambda info: info.name)
def test_pytorchs_own_samples(info, pytestconfig):
    def call(function, first, args, kwargs):
        tensors = [x.clone() for x in first] if isinstance(first, list) else first
        options = {k: v for k, v in kwargs.items() if k != "disable_fastpath"}
        return function(tensors, *args, **options), tensors

    more = (
        [torch.float64, torch.float16, torch.uint8, torch.bool]
        if pytestconfig.getoption("all_samples")
        else []
    )
    functions = [f for f in (info.method_variant, info.inplace_variant) if f]
    for dtype in (torch.float32, torch.bfloat16, torch.int64, *more):
        samples = list(
            info.sample_inputs(
                "cpu", dtype, num_input_tensors=[3], noncontiguous=dtype.itemsize == 2
            )
        )
        cases = [
            (partial(call, f), (s.input, s.args, s.kwargs)) for f in functions for s in samples
        ]
        outcomes = attempt_on_both([partial(f, *arguments) for f, arguments in cases])
        for case, (stock, ours) in zip(cases, outcomes, strict=True):
            assert_near_stock_or_float64(ours, stock, *case)
        if dtype is torch.float32:
            assert any(
                "torch" not in tiers
                for _, ours in outcomes
                for name, tiers in ours.calls.items()
                if info.name in name
            )


@pytest.mark.parametrize("form", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("name", SETTINGS)
def test_a_hundred_steps_follow_stocks(name, form):
    kind, options = SETTINGS[name]
    start = torch.nn.Sequential(
        torch.nn.Linear(20, 67), torch.nn.LayerNorm(67), torch.nn.GELU(), torch.nn.Linear(67, 5)
    )
    x, classes = torch.randn(16, 20), torch.randint(5, (16,))

    def train():
        model = copy.deepcopy(start)
        optimizer = kind(model.parameters(), lr=0.003, **options, **form)
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), classes).backward()
            optimizer.step()
        return list(model.parameters())

    calls = compare(train, rtol=1e-4, atol=1e-4).calls
    # Intel's processors leave the products to PyTorch.
    assert {name for name in calls if "torch" in calls[name]} <= {"aten::mm", "aten::addmm"}
    assert any("_fused" in name for name in calls) == ("fused" in form)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SETTINGS)
def test_fused_steps_honour_strides(name, dtype, enabled):
    """Stock reads the arrays as if they lay alike, and its SGD may do nothing in halves."""
    kind, options = SETTINGS[name]
    start, grad = torch.randn(2, 70, 90, dtype=dtype)
    results = []
    for arrange in (
        torch.clone,
        lambda x: x.t().contiguous().t(),
        lambda x: x.repeat(1, 2)[:, :90],
    ):
        for parameter, gradient in ((arrange(start), grad.clone()), (start.clone(), arrange(grad))):
            parameter.requires_grad_().grad = gradient
            optimizer = kind([parameter], lr=0.25, fused=True, **options)
            for _ in range(2):
                optimizer.step()
            results.append(parameter.detach())
    assert all(torch.equal(result, results[0]) for result in results)
    assert ((start - results[0]).sign() == grad.sign()).float().mean() > 0.9


def test_a_fused_step_with_a_short_gradient_raises(enabled):
    options = {
        "weight_decay": 0,
        "momentum": 0,
        "lr": 1,
        "dampening": 0,
        "nesterov": False,
        "maximize": False,
        "is_first_step": False,
    }
    parameter = torch.ones(64)
    with pytest.raises(RuntimeError, match=r"`grads` has shape \[8\], not \[64\], in item 0"):
        torch._fused_sgd_([parameter], [torch.ones(64)[:8]], [], **options)
    assert parameter.tolist() == [1] * 64


def test_a_list_may_mix_dtypes(on_fatwood):
    targets = [torch.zeros(67, dtype=dtype) for dtype in FLOATS]
    torch._foreach_copy_(targets, [torch.arange(67.0)] * len(targets))
    assert all(target.tolist() == list(range(67)) for target in targets)


def test_an_in_place_list_operator_invalidates_saved_tensors(enabled):
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = (x * weight).sum()
    torch._foreach_addcmul_([x], [torch.ones(3)], [torch.ones(3)], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_items_that_depend_on_each_other_run_in_order():
    def call():
        a, b = torch.ones(200_000), torch.full((200_000,), 2.0)
        torch._foreach_add_([a, b, a], [b, a, a])
        return a, b

    assert [x[-1].item() for x in compare(call).value] == [6, 5]
    assert "aten::_foreach_add_.List" in fatwood.stats()


def test_unscaling_finds_one_infinity_among_many(enabled):
    grads, found = [torch.ones(100_003), torch.ones(5, dtype=torch.float16)], torch.zeros(1)
    unscale = partial(
        torch._amp_foreach_non_finite_check_and_unscale_, grads, found, torch.tensor(0.5)
    )
    unscale()
    assert found.item() == 0
    grads[0][-2] = -math.inf
    fatwood.reset_stats()
    unscale()
    assert_fatwood_ran()
    assert (found.item(), grads[0][0].item(), grads[1][4].item()) == (1, 0.25, 0.25)
