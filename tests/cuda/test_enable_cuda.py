"""enable(device="cuda"), and the back end's kernels from PyTorch."""

import os
import re
import subprocess
import sys

import fatwood
import pytest
import torch
import torch.nn.functional as F
from fatwood._cuda import cuda_overloads
from torch.testing import assert_close

HAS_GPU = torch.cuda.is_available()
NAMES_A_TIER = bool(os.environ.get("FATWOOD_ISA"))
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def on_cuda():
    return {
        name.removeprefix("aten::") for name, tiers in fatwood.stats().items() if "cuda" in tiers
    }


def gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_without_a_gpu_it_says_so():
    with pytest.raises(RuntimeError, match=r"no NVIDIA GPU|built without CUDA"):
        cuda_overloads()


@pytest.mark.skipif(HAS_GPU, reason="only the stand-in can pose as another GPU")
@pytest.mark.parametrize(
    ("architecture", "driver", "refusal"),
    [
        (70, 12040, "older than sm_75"),
        (75, 12000, None),
        (120, 12000, "driver"),
        (120, 13000, None),
    ],
)
def test_a_gpu_that_it_has_no_code_for_is_refused_at_once(library, architecture, driver, refusal):
    program = "import sys, fatwood._cuda as cuda; cuda.open_cuda(sys.argv[1], 'cuda', None)"
    gpu = {"HOST_CUDA_ARCHITECTURE": str(architecture), "HOST_CUDA_DRIVER": str(driver)}
    command = [sys.executable, "-c", program, library]
    run = subprocess.run(command, env=os.environ | gpu, capture_output=True, text=True, check=False)
    assert run.returncode == bool(refusal), run.stderr
    assert not refusal or re.search(f"cannot be enabled on CUDA.*{refusal}", run.stderr)


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="'tpu'"):
        fatwood.enable(device="tpu")


def test_each_device_has_its_own_switch(device):
    x = torch.rand(5, device=device)
    with fatwood.enable():
        x.sigmoid()
        assert not on_cuda()
    with fatwood.enable(device="cuda", only=["sigmoid", "sum"]):
        fatwood.reset_stats()
        torch.ones(1).sigmoid()
        assert not fatwood.stats()
        x.sigmoid().neg().sum()
    x.sigmoid()
    assert on_cuda() == {"sigmoid"}
    assert fatwood.stats()["aten::sigmoid"]["cuda"] == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_pointwise_calls_agree_with_the_cpu(device, dtype):
    def calls(x):
        out = x.new_empty(0)
        torch.addcdiv(x, x.T.exp().T, x[0] + 3, value=0.5, out=out)
        return out, gradient(F.gelu, x), torch.where(x > 0.25, x * 3, x[:, :1]), x / x[0, 0]

    x = torch.rand(9, 37, dtype=dtype)
    with fatwood.enable():
        wanted = calls(x)
    with fatwood.enable(device="cuda"):
        assert_close(calls(x.to(device)), wanted, check_device=False, check_stride=True)
    assert on_cuda() >= {
        "addcdiv.out",
        "add.Tensor",
        "where.self",
        "div.Tensor",
    }
    assert on_cuda() >= {"exp", "gelu_backward"} or not NAMES_A_TIER


def test_what_is_slower_goes_to_pytorch_unless_a_tier_is_named(device):
    x = torch.rand(9, dtype=torch.bfloat16, device=device)
    with fatwood.enable(device="cuda"):
        torch._foreach_lerp_([x], [x.sigmoid()], 0.5)
    slower = {"sigmoid", "_foreach_lerp_.Scalar"}
    assert on_cuda() & slower == (slower if NAMES_A_TIER else set())


def test_a_number_that_is_added_to_halves_is_not_rounded(device):
    x = torch.full([3], -60000, dtype=torch.float16, device=device)
    with fatwood.enable(device="cuda"):
        assert (x + 70000).tolist() == [10000] * 3
    assert on_cuda() == {"add.Tensor"}


def test_the_rest_goes_to_pytorch(device):
    x, whole, host = (
        torch.ones(3, device=device),
        torch.ones(3, dtype=torch.int64, device=device),
        torch.ones(3),
    )
    with fatwood.enable(device="cuda"):
        for _ in range(2):
            assert (whole + whole).tolist() == (x + whole).tolist() == [2, 2, 2]
        assert x.copy_(torch.tensor(4.0)).tolist() == [4, 4, 4]
        assert [
            y.device.type for y in torch._foreach_lerp([x[0], host[0]], [x[0], host[0]], 0.5)
        ] == [device, "cpu"]
        with pytest.raises(RuntimeError, match="same device"):
            x + host
        with pytest.raises(RuntimeError, match="single memory location"):
            x[1:].add_(x[:-1])
    assert on_cuda() <= {"lerp.Scalar"}
    assert fatwood.stats()["aten::add.Tensor"]["torch"] >= 5


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", False), ("bilinear", False), ("bicubic", False), ("bicubic", True)],
)
def test_resampling_agrees_and_repeats(device, layout, mode, antialias):
    def resize(x):
        return F.interpolate(x, (41, 9), mode=mode, antialias=antialias)

    x = torch.rand(2, 6, 17, 23).contiguous(memory_format=layout)
    with fatwood.enable():
        wanted = gradient(resize, x)
    with fatwood.enable(device="cuda"):
        first, second = (gradient(resize, x.to(device)) for _ in range(2))
    assert_close(first, wanted, check_device=False, check_stride=True)
    assert_close(first, second, rtol=0, atol=0)
    assert sum("upsample" in name for name in on_cuda()) == 2


@pytest.mark.parametrize(
    ("name", "rank"), [("linear1d", 3), ("bilinear2d", 4), ("bicubic2d", 4), ("trilinear3d", 5)]
)
def test_the_documented_call_is_reached_under_deterministic_algorithms(device, name, rank):
    x, operator = torch.rand([5] * rank, device=device), getattr(torch.ops.aten, f"upsample_{name}")
    torch.use_deterministic_algorithms(True)
    try:
        with fatwood.enable(device="cuda"):
            gradient(lambda x: operator(x, [9] * (rank - 2), False, None), x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert on_cuda() >= {f"upsample_{name}", f"upsample_{name}_backward"}


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_adamw_follows_stock(device, options):
    def train():
        torch.manual_seed(0)
        weights = [torch.randn(n, device=device, requires_grad=True) for n in (77, 1 << 20)]
        optimizer = torch.optim.AdamW(weights, **options)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimizer.step()
        return weights, [weight._version for weight in weights]

    wanted = train()
    with fatwood.enable(device="cuda"):
        assert_close(train(), wanted)
    lists = {"_foreach_lerp_.Scalar", "_foreach_addcmul_.Scalar", "_foreach_addcdiv_.ScalarList"}
    assert on_cuda() >= ({"_fused_adamw_"} if "fused" in options else lists)


def fused_calls(x, weight, table):
    """One of each fused operator that CUDA has, on slices and on a transpose."""
    ops, choices = torch.ops.fatwood, table[0, :2].expand(len(x), 2)
    normal, _, total = ops.add_rms_norm(x, x.flip(0), weight)
    experts = (torch.arange(2 * len(x), device=x.device) * 7 % 5).view(len(x), 2)
    permuted, positions = ops.moe_token_permute(x.flatten(1), experts)
    return [
        ops.swiglu(normal) + ops.geglu(total, approximate="tanh"),
        ops.geglu(x.mT, 1),
        ops.rms_norm(x[..., 1:])[0],
        ops.rotary_mul(x, table.cos(), table.sin()),
        ops.rotary_mul(x, table.cos(), table.sin(), True),
        ops.moe_token_unpermute(permuted.square(), positions, choices),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 3, 26), (0, 3, 8), (40, 2, 1100), (2, 2, 9000)])
def test_fused_operators_agree_and_repeat(device, shape, dtype):
    def both_ways(*tensors):
        results = fused_calls(*(x.requires_grad_() for x in tensors))
        loss = sum(y.sin().sum() for y in results)
        return results, torch.autograd.grad(loss, tensors)

    tensors = [torch.randn(shape[axis:], dtype=dtype) for axis in (0, 2, 1)]
    with fatwood.enable(device="cuda", only=[]):
        first, second = (both_ways(*(x.to(device) for x in tensors)) for _ in range(2))
    names = "rms_norm add_rms_norm rms_norm_backward rotary_mul moe_token_unpermute"
    names += " swiglu swiglu_backward geglu geglu_backward"
    assert on_cuda() == {f"fatwood::{name}" for name in names.split()}
    bound = 2000 * torch.finfo(dtype).eps
    assert_close(first, both_ways(*tensors), check_device=False, rtol=bound, atol=bound)
    assert_close(first, second, rtol=0, atol=0)


def test_a_bad_fused_call_says_why(device):
    x, ops = torch.ones(2, 3, device=device), torch.ops.fatwood
    with fatwood.enable(device="cuda"):
        with pytest.raises(RuntimeError, match=r"fatwood::swiglu: .*odd"):
            ops.swiglu(x)
        with pytest.raises(RuntimeError, match="on one GPU"):
            ops.rms_norm(x, torch.ones(3))
        with pytest.raises(RuntimeError, match="a row for each token"):
            ops.moe_token_permute(x, x.T)


def test_check_backend_passes(library):
    command = [
        sys.executable,
        "-m",
        "fatwood",
        "check-backend",
        library,
        "--samples",
        "60" if HAS_GPU else "4",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


@needs_gpu
def test_a_graph_captures_the_calls():
    def work():
        normal = torch.ops.fatwood.rms_norm(x * 2)[0]
        small = torch.ops.aten.upsample_bilinear2d_backward(normal, [32, 32], [1, 3, 9, 9], False)
        return small.sigmoid()

    x, graph = torch.rand(1, 3, 32, 32, device="cuda"), torch.cuda.CUDAGraph()
    with fatwood.enable(device="cuda"):
        work()
        with torch.cuda.graph(graph):
            result = work()
    assert on_cuda() >= {
        "mul.Tensor",
        "fatwood::rms_norm",
        "upsample_bilinear2d_backward",
        "sigmoid",
    }
    x.uniform_(-1, 0)
    graph.replay()
    assert_close(result, work())


@needs_gpu
def test_more_than_two_to_the_31_elements():
    x = torch.arange(1024, device="cuda").half().expand(1, 1, 2**19 + 1, 1024)
    with fatwood.enable(device="cuda"):
        y = F.interpolate(x, scale_factor=2).neg_()
    assert on_cuda() >= {"upsample_nearest2d", "neg_"}
    assert y.numel() > 2**31
    assert y[0, 0, -1].tolist() == y[0, 0, 0].tolist() == [-(i // 2) for i in range(2048)]


@needs_gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("shape", "size", "mode", "antialias"),
    [
        ((9, 48, 61, 75), (140, 172), "nearest", False),
        ((9, 48, 64, 64), (128, 128), "bilinear", False),
        ((5, 21, 33, 33), (257, 257), "bilinear", False),
        ((3, 3, 500, 700), (750, 1051), "bicubic", False),
        ((4, 16, 600, 800), (130, 170), "bicubic", True),
    ],
)
def test_images_that_fill_the_gpu(dtype, layout, shape, size, mode, antialias):
    """Their threads take several planes, with tables and perhaps in two passes."""

    def both_ways(x, slope):
        y = F.interpolate(x.requires_grad_(), size, mode=mode, antialias=antialias)
        return y.detach(), *torch.autograd.grad(y, x, slope)

    x, slope = (
        torch.rand(*shape[:2], *plane, dtype=dtype).contiguous(memory_format=layout)
        for plane in (shape[2:], size)
    )
    with fatwood.enable():
        wanted = both_ways(x, slope)
    with fatwood.enable(device="cuda"):
        first, second = (both_ways(x.detach().cuda(), slope.cuda()) for _ in range(2))
    assert_close(first, wanted, check_device=False, check_stride=True)
    assert_close(first, second, rtol=0, atol=0)
    assert sum("upsample" in name for name in on_cuda()) == 2
