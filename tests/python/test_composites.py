"""How torch.ops.fatwood is bound, and how a composite operator is taken over, by rms_norm."""

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import compare, python
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

WEIGHT = torch.linspace(-1, 2, 8)


def norm(x):
    return F.rms_norm(x, (8,), WEIGHT)


def is_taken_over():
    fatwood.reset_stats()
    norm(torch.ones(2, 8))
    return "fatwood::rms_norm" in fatwood.stats()


def test_enable_selects_composites():
    for options in ({}, {"only": "rms_norm"}, {"only": ["aten::rms_norm"]}, {"exclude": "mul"}):
        with fatwood.enable(**options):
            assert is_taken_over()
        assert not is_taken_over()
    for options in ({"only": "mul"}, {"exclude": "rms_norm"}):
        with fatwood.enable(**options):
            assert not is_taken_over()


def test_a_thread_can_ask_for_stock(enabled):
    from fatwood._composites import stock_composites

    with stock_composites():
        assert not is_taken_over()
    assert is_taken_over()


def test_own_operators_outlast_disable_and_raise_their_refusals(enabled):
    fatwood.disable()
    torch.ops.fatwood.rms_norm(torch.ones(2, 8))
    assert [list(tiers.values()) for tiers in fatwood.stats().values()] == [[1]]
    with pytest.raises(RuntimeError, match=r"fatwood::rms_norm: `weight` has shape"):
        torch.ops.fatwood.rms_norm(torch.ones(2, 7), WEIGHT)
    with pytest.raises(RuntimeError, match=r"fatwood::rms_norm: .* unsupported dtype"):
        torch.ops.fatwood.rms_norm(torch.empty(8, dtype=torch.float8_e5m2))
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        torch.ops.fatwood.rms_norm(forward_ad.make_dual(WEIGHT, WEIGHT))


def gradient(function, x, **options):
    x = x.clone().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, y.detach().cos(), **options)


def in_inference_mode(x):
    with torch.inference_mode():
        return norm(x.clone())


def after_a_graph_break(x):
    graphs = []

    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return torch.rms_norm(x, (8,), WEIGHT)

    torch.compiler.reset()
    result = torch.compile(lambda x: [skipped(x)], backend=lambda g, _: graphs.append(g) or g)(x)
    return result, len(graphs)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "feature",
    [
        in_inference_mode,
        after_a_graph_break,
        torch.func.functionalize(norm),
        lambda x: type(norm(x.as_subclass(Subclass))) is Subclass,
        lambda x: gradient(lambda x: checkpoint(norm, x, use_reentrant=False), x),
        lambda x: torch.autograd.functional.jacobian(norm, x, vectorize=True),
        lambda x: torch.autograd.functional.hessian(lambda x: norm(x).sin().sum(), x),
    ],
)
def test_features_that_keep_the_takeover(feature):
    x = torch.randn(3, 8)
    feature(x)  # Some warn the first time.
    outcome = compare(lambda: feature(x))
    assert not outcome.error
    assert "fatwood::rms_norm" in outcome.calls


def under_autocast(x):
    with torch.autocast("cpu"):
        return norm(x)


def with_a_tangent(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(norm(forward_ad.make_dual(x, x.cos()))).tangent


def compiled(x):
    torch.compiler.reset()
    return gradient(torch.compile(norm, backend="aot_eager", fullgraph=True, dynamic=True), x)


def exported(x):
    program = torch.export.export(torch.nn.RMSNorm(8), (x,))
    return "fatwood" in str(program.graph) + str(program.run_decompositions().graph)


@pytest.mark.parametrize(
    "feature",
    [
        under_autocast,
        with_a_tangent,
        compiled,
        exported,
        torch.vmap(norm),
        torch.func.jacrev(norm),
        lambda x: "fatwood" in make_fx(norm)(x).code,
        lambda x: norm(TwoTensor(x, -x)).b,
        lambda x: norm(x._neg_view()),
        lambda x: F.rms_norm(x.to("meta"), (8,)).shape,
    ],
)
def test_features_that_get_stocks_parts(feature):
    x = torch.randn(3, 8)
    feature(x)
    outcome = compare(lambda: feature(x))
    assert not outcome.error
    assert "fatwood::rms_norm" not in outcome.calls


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_trace_has_atens_operator(enabled):
    graph = str(torch.jit._trace.trace(norm, torch.ones(2, 8)).graph)
    assert "aten::rms_norm" in graph
    assert "fatwood::" not in graph


@pytest.mark.parametrize("shape", [(2, 7), (), (8, 0)])
def test_a_refused_call_gets_stocks_error(shape):
    assert compare(lambda: norm(torch.ones(shape))).error


def test_enabling_does_not_import_the_compiler():
    python(
        "-c",
        "import sys, torch, fatwood; x = torch.ones(8, requires_grad=True);"
        "torch.rms_norm(x, (8,)).sum().backward();"
        "assert 'fatwood::rms_norm_backward' in fatwood.stats();"
        "assert 'torch._dynamo' not in sys.modules",
        env={"FATWOOD": 1},
    )


def test_a_takeover_works_during_exit():
    run = python(
        "-c",
        "import atexit;"
        "atexit.register(lambda: print(torch.rms_norm(torch.ones(1), (1,), None, 3)));"
        "import torch, fatwood; fatwood.enable()",
    )
    assert (run.stdout, run.stderr) == ("tensor([0.5000])\n", "")
