"""fatwood.quantize, its stored format, and ATen's quantised products."""

import copy
import io
import math
import warnings
from pathlib import Path

import fatwood
import pytest
import torch
import torch.nn.functional as F
from helpers import FLOATS, aten, python
from torch import nn

BOTH_WIDTHS = pytest.mark.parametrize("bits", [8, 4])
# Of one layer on normal noise, as a share of the result's root mean square.
ERRORS = {8: 0.011, 4: 0.09}
STORED = Path(__file__).with_name("stored")


def error(got, wanted):
    return ((got.double() - wanted).norm() / wanted.double().norm()).item()


def calls(name):
    return sum(fatwood.stats().get(name, {}).values())


class Tied(nn.Module):
    def __init__(self, embedding=nn.Embedding):
        super().__init__()
        self.embed = embedding(21, 40)
        self.body = nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 40))
        self.head = nn.Linear(40, 21, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)))


class ScaledEmbedding(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 3


IDS = torch.arange(21).view(3, 7)


@BOTH_WIDTHS
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(200,), (1, 200), (3, 50, 200), (0, 200)])
def test_a_layer_keeps_its_results(bits, dtype, shape):
    layer, x = nn.Linear(200, 301, dtype=dtype), torch.randn(shape, dtype=dtype)
    nn.init.normal_(layer.weight)
    wanted = layer(x)
    assert fatwood.quantize(layer, bits) is layer
    got = layer(x)
    assert (got.shape, got.dtype) == (wanted.shape, dtype)
    assert not x.numel() or ERRORS[bits] / 4 < error(got, wanted) < ERRORS[bits]
    assert calls("fatwood::quantized_linear") == 1


@pytest.mark.parametrize("size", [1e-30, 1e-8, 1, 1e25])
def test_sizes_do_not_matter(size):
    layer, x = nn.Linear(256, 64, bias=False), torch.randn(9, 256) / size
    nn.init.normal_(layer.weight, std=size)
    wanted = layer(x)
    assert error(fatwood.quantize(layer)(x), wanted) < ERRORS[8]


@BOTH_WIDTHS
def test_a_row_depends_on_no_other(bits):
    layer, x = fatwood.quantize(nn.Linear(100, 40), bits), torch.randn(70, 100)
    x[1], x[2, 5], x[3, 99], x[4, 64] = 0, math.nan, math.inf, 1e30
    got = layer(x)
    torch.testing.assert_close(got, torch.stack([*map(layer, x)]), rtol=0, atol=0, equal_nan=True)
    assert got[1].equal(layer.bias)
    assert got[2:4].isnan().all()
    assert got[4:].isfinite().all()


def test_a_mapped_checkpoint_is_let_go(tmp_path):
    def make():
        return nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)).eval()

    path, model, twin, x = tmp_path / "mapped.pt", make(), make(), torch.randn(3, 64)
    torch.save(twin.state_dict(), path)
    model.load_state_dict(torch.load(path, mmap=True), assign=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    fatwood.quantize(model)
    assert str(path) not in Path("/proc/self/maps").read_text()
    assert model(x).equal(fatwood.quantize(twin)(x))


@pytest.mark.parametrize(("bits", "share"), [(8, 8.5 / 32), (4, 4.5 / 32)])
def test_memory_falls(bits, share):
    with fatwood.enable():
        before = fatwood.memory_stats()["in_use"]
        model = nn.Sequential(*(nn.Linear(2048, 1024, bias=False) for _ in range(2)))
        whole = fatwood.memory_stats()["in_use"] - before
        fatwood.quantize(model, bits)
        assert fatwood.memory_stats()["in_use"] - before == pytest.approx(share * whole, rel=0.02)


@BOTH_WIDTHS
@pytest.mark.parametrize("embedding", [nn.Embedding, ScaledEmbedding])
def test_tied_embeddings_stay_tied_at_8_bits(bits, embedding):
    model = Tied(embedding)
    wanted = model(IDS)
    fatwood.quantize(model, bits)
    assert isinstance(model.embed, embedding)
    assert model.embed.weight_codes is model.head.weight_codes
    assert [each.weight_codes.shape[2] for each in (model.head, model.body[0])] == [8, bits]
    assert [name for name, _ in model.named_parameters()] == ["body.0.bias", "body.2.bias"]
    assert error(model(IDS), wanted) < 2 * ERRORS[bits]
    for stray in (21, -1):
        with pytest.raises(IndexError, match="out of bounds"):
            model(torch.tensor([stray]))


def test_transposed_layers_of_transformers():
    def forward(self, x):
        return x @ self.weight + self.bias

    layer = type("Conv1D", (nn.Module,), {"forward": forward, "__module__": "transformers.x"})()
    layer.weight, layer.bias = nn.Parameter(torch.randn(64, 48)), nn.Parameter(torch.randn(48))
    x = torch.randn(5, 64)
    wanted = layer(x)
    fatwood.quantize(layer)
    assert 0 < error(layer(x), wanted) < ERRORS[8]
    assert 0 < error(forward(layer, x), wanted) < ERRORS[8]


def test_layers_that_are_left_are_named():
    class Own(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T

    model = nn.ModuleDict(
        {
            "tiny": nn.Linear(2, 2),
            "own": Own(64, 64),
            "complex": nn.Linear(64, 64, dtype=torch.complex64),
            "normed": nn.utils.parametrizations.weight_norm(nn.Linear(64, 64)),
            "attention": nn.MultiheadAttention(64, 2),
            "tied": Tied(),
        }
    )
    with pytest.warns(UserWarning, match="leaves these layers") as caught:
        fatwood.quantize(model, exclude=["embed", "body.2"])
    lines = str(caught[0].message).splitlines()[1:]
    named = {name for line in lines for name in line.split(":")[0].strip().split(", ")}
    assert named == {"tiny", "own", "complex", "normed", "attention.out_proj", "tied.head"}
    assert [name for name, _ in model.named_buffers()] == [
        f"tied.body.0.weight_{part}" for part in ("codes", "scales")
    ]


@pytest.mark.parametrize(
    ("options", "weight", "kind", "text"),
    [
        ({"bits": 3}, 0, ValueError, "8 or 4"),
        ({"exclude": "heat"}, 0, ValueError, "'heat'"),
        ({"exclude": [nn.Linear]}, 0, TypeError, "names"),
        ({}, math.nan, ValueError, "body.2 has an infinity or a NaN"),
        ({}, -math.inf, ValueError, "body.2 has an infinity or a NaN"),
    ],
)
def test_a_refusal_changes_nothing(options, weight, kind, text):
    model = Tied()
    model.body[2].weight.data[3, 3] = weight
    with pytest.raises(kind, match=text):
        fatwood.quantize(model, **options)
    assert not list(model.buffers())


def test_the_weight_can_be_read_but_not_written():
    layer, x = nn.Linear(64, 48), torch.randn(5, 64)
    before = layer.weight.detach()
    weight = fatwood.quantize(layer).weight
    assert (weight.shape, weight.dtype) == (before.shape, before.dtype)
    assert F.linear(x, weight, layer.bias).equal(layer(x))
    assert not calls("fatwood::quantized_embedding")
    assert 0 < error(weight + 0, before) < ERRORS[8]
    for write in (weight.zero_, weight.data.normal_, lambda: torch.neg(before, out=weight)):
        with pytest.raises(RuntimeError, match="cannot be changed"):
            write()


def test_an_encoder_layer_leaves_its_fast_path():
    layer = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True).eval().requires_grad_(False)
    x = torch.randn(2, 9, 64)
    wanted = layer(x)
    assert error(fatwood.quantize(layer, exclude="self_attn")(x), wanted) < ERRORS[8]
    assert calls("fatwood::quantized_linear") == 2


def test_a_change_of_dtype_spares_the_scales():
    model = fatwood.quantize(Tied())
    wanted, scales = model(IDS), model.head.weight_scales.clone()
    assert model.half()(IDS).dtype is torch.float16
    assert error(model.double()(IDS), wanted) < ERRORS[8]
    torch.testing.assert_close(model.head.weight_scales, scales, rtol=0, atol=0)


def test_gradients_reach_the_input_and_the_bias():
    layer, x = fatwood.quantize(nn.Linear(50, 40), 4), torch.randn(2, 3, 50, requires_grad=True)
    grad = torch.randn(2, 3, 40)
    torch.testing.assert_close(
        torch.autograd.grad(layer(x), (x, layer.bias), grad),
        (grad @ layer.dequantize(), grad.sum((0, 1))),
    )


def test_operators_pass_opcheck():
    ops, x = torch.ops.fatwood, torch.randn(3, 50, requires_grad=True)
    fatwood.enable(only=[])
    tensors = ops.quantize_weight(torch.randn(20, 50), 4)
    torch.library.opcheck(ops.quantize_weight.default, (torch.randn(20, 50), 4))
    torch.library.opcheck(ops.quantized_linear.default, (x, *tensors, 20))
    torch.library.opcheck(ops.quantized_embedding.default, (IDS[0], *tensors, [20, 50], x.dtype))
    with pytest.raises(RuntimeError, match="`codes` has shape"):
        ops.quantized_linear(x, *tensors, 40)


def test_a_model_compiles_whole():
    model = fatwood.quantize(Tied())

    def run(ids):
        return model(ids).to(model.head.weight.dtype)

    assert torch.compile(run, backend="aot_eager", fullgraph=True)(IDS).equal(run(IDS))


@BOTH_WIDTHS
def test_copies_and_saved_models_agree(bits, tmp_path):
    model = fatwood.quantize(Tied(ScaledEmbedding), bits)
    torch.save(model.state_dict(), tmp_path / "state.pt")
    state = torch.load(tmp_path / "state.pt", weights_only=True)
    assert {type(each) for each in state.values()} == {torch.Tensor}
    fresh = fatwood.quantize(Tied(ScaledEmbedding), bits)
    fresh.load_state_dict(state)
    with torch.device("meta"):
        empty = fatwood.quantize(Tied(ScaledEmbedding), bits)
    empty.load_state_dict(state, assign=True)
    torch.save(model, whole := io.BytesIO())
    pickled = torch.load(io.BytesIO(whole.getvalue()), weights_only=False)
    for other in (fresh, empty, pickled, copy.deepcopy(model)):
        assert other(IDS).equal(model(IDS))
    with pytest.raises(RuntimeError, match=r"size mismatch for body\.0\.weight_codes"):
        fatwood.quantize(Tied(), 12 - bits).load_state_dict(state)


def test_the_first_stored_format_still_loads():
    """Never rewrite this file. It has a model at 4 and 8 bits, as a state and as a pickle."""
    stored = torch.load(STORED / "quantized_0.7.pt", weights_only=False)
    model = fatwood.quantize(Tied(), 4)
    model.load_state_dict(stored["state"])
    assert model(IDS).equal(stored["logits"])
    assert stored["body"](model.embed(IDS)).equal(model.body(model.embed(IDS)))
    assert model.body[0].dequantize().equal(stored["rounded"])


def test_a_pickle_loads_in_a_fresh_process():
    code = f"""import torch
body = torch.load({str(STORED / "quantized_0.7.pt")!r}, weights_only=False)["body"]
print(body(torch.ones(40)).shape)"""
    assert "[40]" in python("-c", code).stdout


def nibble_product(codes, scales, x):
    packed = aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    return aten._weight_int4pack_mm_for_cpu(x, packed, 32, scales)


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_nibbles_follow_pytorchs_own_packing(capability):
    if capability == "avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("PyTorch has no AVX2 kernels here")
    code = """import torch, fatwood
codes = torch.randint(16, (112, 32), dtype=torch.int32)
packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
fatwood.enable()
scales = torch.tensor([1.0, 8]).repeat(1, 112, 1)
assert torch._weight_int4pack_mm_for_cpu(torch.eye(32), packed, 32, scales).equal(codes.T.float())
print(fatwood.stats()["aten::_weight_int4pack_mm_for_cpu"])"""
    counts = python("-c", code, env={"ATEN_CPU_CAPABILITY": capability}).stdout
    assert ("torch" in counts) == (capability == "default")


def test_too_few_scales_are_refused(enabled):
    codes = torch.ones(32, 64, dtype=torch.int32)
    with pytest.raises(RuntimeError, match="`qScaleAndZeros` has shape"):
        nibble_product(codes, torch.ones(1, 32, 2), torch.ones(4, 64))


def test_strided_scales_are_honoured(on_fatwood):
    x, codes = torch.ones(2, 5, dtype=torch.bfloat16), torch.full((3, 5), 2, dtype=torch.int8)
    scales = torch.arange(6).bfloat16()[::2]
    assert torch._weight_int8pack_mm(x, codes, scales).tolist() == [[0, 20, 40]] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_torchao_layers_take_one_call(dtype, has_bias, dynamic):
    fatwood.enable()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torchao import quantization as ao

    layer, x = nn.Linear(96, 50, has_bias, dtype=dtype), torch.randn(3, 2, 96, dtype=dtype)
    config = ao.Int8DynamicActivationInt8WeightConfig if dynamic else ao.Int8WeightOnlyConfig
    ao.quantize_(layer.requires_grad_(False), config())
    layer(x)
    fatwood.reset_stats()
    got = layer(x)
    own = "fatwood::dynamic_int8_linear" if dynamic else "fatwood::int8_linear"
    assert calls(own) == 1
    # A gradient is torchao's to record.
    assert layer(x.clone().requires_grad_()).requires_grad != dynamic
    fatwood.disable()
    wanted = layer(x)
    assert calls(own) == 1
    bound = 0 if dynamic else 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(got, wanted, rtol=bound, atol=bound)


@pytest.mark.parametrize("name", ["int8_linear", "dynamic_int8_linear"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (0, 5, 3), (3, 1, 7), (2, 70, 1), (90, 801, 133)])
def test_int8_layers_take_any_layout(on_fatwood, name, dtype, shape):
    rows, terms, channels = shape
    x, bias = torch.randn(terms, rows, dtype=dtype).t(), torch.randn(2 * channels, dtype=dtype)[::2]
    weight = torch.randint(-128, 128, (terms, channels), dtype=torch.int8).t()
    scales = (torch.rand(channels, 2) + 0.5)[:, :1] / 128
    layer, tensors = getattr(torch.ops.fatwood, name), (x, weight, scales, bias)
    got = layer(*tensors)
    assert got.equal(layer(*(each.contiguous() for each in tensors)))
    wanted = F.linear(x.double(), weight * scales.double(), bias.double())
    torch.testing.assert_close(got.double(), wanted, rtol=0.02, atol=0.05 * terms**0.5)
    torch.library.opcheck(layer.default, tensors)
