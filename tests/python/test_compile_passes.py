"""What each of the compiler's passes makes of a small model, and that the values stay right."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_alike, check, compile_afresh, nodes
from helpers import FLOATS
from torch import nn

pytestmark = pytest.mark.usefixtures("own_products")


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm.eval()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_chain_is_one_node_with_the_bits_of_its_steps(dtype, enabled):
    def function(x, y):
        return (torch.sigmoid(x * 0.3 + y.t()).view(-1) - 1).relu()

    x, y = torch.randn(8, 24, dtype=dtype), torch.randn(24, 8, dtype=dtype)
    assert torch.equal(compile_afresh(function)(x, y), function(x, y))
    assert nodes() == {"mul+add+sigmoid+sub+relu": 1}


def test_a_chain_is_not_fused_into_one_that_repeats_it():
    assert check(lambda x, y: x.exp() + y, torch.randn(9), torch.randn(7, 9)) == {
        "exp": 1,
        "add": 1,
    }


def test_a_chain_does_not_overwrite_what_it_reads_in_another_order():
    check(lambda x: x.copy_(x.t() * 2), torch.randn(70, 70))
    check(lambda x, y: (x.add_(1), y.add_(x.flip(0))), torch.randn(5000), torch.randn(5000))


def test_a_long_chain_of_many_inputs_is_cut():
    found = check(lambda xs: sum(x * x for x in xs), [torch.randn(300) for _ in range(40)])
    assert 3 <= sum(found.values()) <= 6


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean, torch.amax])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_chain_is_the_prologue_of_a_reduction(reduce, dtype):
    inputs = torch.randn(33, 70, dtype=dtype), torch.randn(70, dtype=dtype)
    found = check(lambda x, y: reduce((x - y).abs(), -1), *inputs)
    assert found == {f"sub+abs+{reduce.__name__}": 1}


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 64, 80),
        (7, 300, 33),
        (130, 40, 200),
        (6, 20000, 5),
        (500, 9, 1),
        (301, 800, 150),
        (6, 30000, 97),
    ],
)
def test_an_activation_and_a_residual_are_an_epilogue(rows, depth, columns, dtype, freezing):
    layer = nn.Linear(depth, columns, dtype=dtype)
    x, rest = torch.randn(1, rows, depth, dtype=dtype), torch.randn(1, rows, columns, dtype=dtype)
    found = check(lambda x, rest: F.gelu(layer(x)) + rest, x, rest, freezing=freezing)
    assert found == {"addmm+gelu+add": 1}


class Block(nn.Module):
    def __init__(self, channels, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.Conv2d(3, channels, 3, stride, 1, bias=False), batch_norm(channels), nn.ReLU()),
            *(nn.Conv2d(channels, channels, 3, padding=1), batch_norm(channels), nn.Hardswish()),
            *(nn.Conv2d(channels, channels, 5, padding=2, groups=channels), nn.MaxPool2d(2)),
            *(nn.Conv2d(channels, 24, 1), batch_norm(24)),
        )
        self.side = nn.Conv2d(3, 24, 2 * stride, 2 * stride)

    def forward(self, x):
        return (self.side(x) + self.main(x)).relu().flatten(2).mean(2)


@pytest.mark.parametrize(("channels", "stride", "batch"), [(5, 1, 2), (40, 2, 1), (64, 1, 3)])
def test_batch_norms_fold_into_frozen_convolutions(channels, stride, batch):
    found = check(Block(channels, stride), torch.randn(batch, 3, 24, 28), freezing=True)
    assert sum(found.values()) == 7
    assert not any("batch_norm" in name for name in found)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batch_norms_are_epilogues_of_other_convolutions(dtype):
    model, x = Block(16, 1).to(dtype), torch.randn(2, 3, 24, 28, dtype=dtype)
    assert check(model, x)["convolution+batch_norm+hardswish"] == 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_outputs_and_slices_keep_their_layout_between_convolutions(layout):
    layers = [nn.Conv2d(16, 16, 3, padding=1) for _ in range(3)]

    def function(x):
        first = layers[0](x).relu()
        left, right = layers[1](first).chunk(2, 1)
        return first, layers[2](torch.cat([right, left.tanh()], 1))

    check(function, torch.randn(2, 16, 9, 11).contiguous(memory_format=layout), freezing=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_ranges_repeats_and_crops_need_no_pytorch(dynamic):
    def function(x):
        rows = x.shape[0]
        return (
            x[:, 0] + torch.arange(rows),
            torch.arange(2 * rows, -3, -3, dtype=torch.float32),
            x.t().repeat(2, 1, 3),
            F.pad(x, (-1, 2, rows, -2), value=3),
            F.pad(x, (0, -5)),
        )

    check(function, torch.randn(7, 5), dynamic=dynamic)
    assert not nodes(on_torch=True)


def test_an_infinity_stays_in_its_window_with_packed_weights():
    x = torch.randn(1, 64, 28, 28)
    x[0, 3, 9, 9] = math.inf
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), batch_norm(64))
    with torch.no_grad():
        assert torch.equal(compile_afresh(model, True)(x).isfinite(), model(x).isfinite())


def test_packed_products_give_the_same_bits_on_any_threads_and_in_any_company():
    layer, x = nn.Linear(500, 260), torch.randn(300, 500)
    x[7, 3], x[90], x[91, 0] = 1e7, 0, math.nan
    compiled, results, threads = compile_afresh(layer, True), [], torch.get_num_threads()
    with torch.no_grad():
        for count in (1, 3, threads):
            torch.set_num_threads(count)
            results.append(compiled(x))
        results.append(torch.cat([compiled(part) for part in x.split(100)]))
        assert_alike(results[0][8:], layer(x)[8:])
    for result in results:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0, equal_nan=True)
    assert torch.equal(results[0][90], layer.bias)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("rank", "stride"), [(1, 1), (2, 2), (2, (1, 3)), (3, 2)])
def test_a_1x1_convolution_is_a_product_that_packs_at_any_size(rank, stride, dynamic):
    layer = getattr(nn, f"Conv{rank}d")
    model = nn.Sequential(layer(4, 100, 3), layer(100, 120, 1, stride), nn.ReLU(), layer(120, 9, 3))
    compiled = compile_afresh(model, True, dynamic=dynamic)
    with torch.no_grad():
        for side in (12, 15):
            x = torch.randn(2, 4, *[side] * rank)
            assert_alike(compiled(x), model(x))
    assert nodes()["convolution+relu"] == 2
    assert nodes()["pack"] >= 1


def test_a_residual_takes_the_layout_of_its_product():
    layers = [nn.Linear(24, 24) for _ in range(3)]

    def function(x):
        x = x.mT
        for layer in layers:
            x = x + layer(F.layer_norm(x, (24,)))
        return F.layer_norm(x, (24,))

    # The first reads its input transposed, which an epilogue cannot.
    assert check(function, torch.randn(1, 24, 30))["addmm+add"] == len(layers) - 1


def test_attention_reads_its_heads_where_they_lie():
    def attend(x):
        heads = (part.transpose(1, 2).contiguous() for part in x.unbind())
        return F.scaled_dot_product_attention(*heads)

    assert sum(check(attend, torch.randn(3, 2, 20, 4, 16)).values()) == 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize("shape", [(2, 3, 9, 70), (1, 40, 33, 31), (3, 1, 40, 40)])
def test_max_pooling_needs_no_room_for_unused_indices(shape, dtype, layout):
    x = (torch.rand(shape) * 200).to(dtype).contiguous(memory_format=layout)
    for window in ((2,), (3, 2, 1), (3, 1, 1), (shape[2:],)):
        assert check(lambda x, window=window: F.max_pool2d(x, *window), x, tolerance=0)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rms_norm_is_recognised(dtype):
    inputs = torch.randn(2, 5, 48, dtype=dtype), torch.randn(48, dtype=dtype)
    assert check(rms_norm, *inputs) == {"rms_norm": 1}
    assert check(lambda x, w: F.rms_norm(x, (48,), w), *inputs) == {"rms_norm": 1}


def test_near_misses_of_rms_norm_are_not():
    x = torch.randn(6, 6)
    for function in (
        lambda x: x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1),
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1) + 1),
        lambda x: x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 1),
        lambda x: x.t() * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1),
    ):
        assert "rms_norm" not in check(function, x)


def rotate(x, cos, sin, half=8):
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin


@pytest.mark.parametrize("dynamic", [False, True])
def test_rotary_embedding_is_recognised(dynamic):
    inputs = torch.randn(2, 7, 3, 16).transpose(1, 2), torch.randn(7, 16), torch.randn(7, 16)
    assert check(rotate, *inputs, dynamic=dynamic) == {"rotary_mul": 1}
    assert "rotary_mul" not in check(lambda *tensors: rotate(*tensors, 6), *inputs)


@pytest.mark.parametrize("masked", [False, True])
def test_attention_is_recognised(masked):
    def attend(query, key, value, mask):
        scores = query @ key.mT / 4
        return (scores + mask if masked else scores).softmax(-1) @ value

    mask = torch.randn(2, 1, 9, 13)
    mask[0, 0, 4] = mask[1, 0, :, 7:] = -math.inf
    factors = (torch.randn(2, 3, length, 16) for length in (9, 13, 13))
    assert check(attend, *factors, mask) == {"attention": 1}


def test_a_gated_mlp_is_three_products():
    gate, up, down = nn.Linear(32, 80, False), nn.Linear(32, 80, False), nn.Linear(80, 32, False)
    found = check(lambda x: x + down(F.silu(gate(x)) * up(x)), torch.randn(2, 9, 32))
    assert sum(found.values()) == 3


def test_what_follows_from_frozen_weights_runs_once():
    weight = nn.Parameter(torch.randn(20, 20))
    found = check(
        lambda x: x @ torch.linalg.matrix_exp(weight / 9), torch.randn(6, 20), freezing=True
    )
    assert found == {"mm": 1}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_an_optimizer_step_is_one_pass_over_each_weight(kind, foreach):
    sides = [[nn.Parameter(torch.ones(shape)) for shape in ((70, 90), (50,))] for _ in range(2)]
    optimizers = [kind(side, lr=0.01, weight_decay=0.1, foreach=foreach) for side in sides]
    steps = [compile_afresh(optimizers[0].step, fullgraph=False), optimizers[1].step]
    for _ in range(3):
        for ours, theirs in zip(*sides, strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        for step in steps:
            step()
    assert_alike(*sides)
    # The others count the steps.
    assert 6 <= sum(nodes().values()) <= 12, nodes()
    assert not nodes(on_torch=True)


def test_operators_with_kernels_stay_whole():
    def function(x):
        for mode in ("nearest", "bilinear", "bicubic"):
            x = F.interpolate(x, scale_factor=1.5, mode=mode)
        return F.group_norm(F.pad(x, (1, 1, 1, 1), "reflect"), 2)

    x = torch.randn(1, 4, 6, 6, requires_grad=True)
    compile_afresh(function)(x).square().sum().backward()
    assert {"upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d_backward"} <= set(
        nodes()
    )
    assert not nodes(on_torch=True)


def test_writes_at_indices_are_nodes_and_counted_masks_go_to_pytorch():
    x, index = torch.randn(9, 20), torch.tensor([4, 1, 4])
    assert check(lambda x, i: x.index_put((i,), x[:3], True), x, index) == {"index_put": 1}
    check(lambda x: x.masked_scatter(x > 0, x * 2), x)
    assert nodes(on_torch=True) == {"masked_scatter": 1}
