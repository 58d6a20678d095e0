"""Untrained models of many architectures, compiled or exported, against eager mode."""

import copy
from functools import partial

import fatwood
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

TIMM = [
    *("resnet18", "resnext26ts", "regnety_002", "efficientnet_b0", "mobilenetv3_small_050"),
    *(
        "convnext_atto",
        "ghostnet_050",
        "res2net50_48w_2s",
        "repvgg_a0",
        "nf_resnet26",
        "mobilevit_xxs",
    ),
    *(
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
        "levit_128s",
        "mixer_s32_224",
        "poolformer_s12",
    ),
]
TORCHVISION = [
    "alexnet",
    "squeezenet1_1",
    "shufflenet_v2_x0_5",
    "densenet121",
    "mnasnet0_5",
    "lraspp_mobilenet_v3_large",
]
ENCODERS = ["bert", "distilbert", "albert", "deberta-v2", "mpnet", "electra", "modernbert"]
DECODERS = [
    "gpt2",
    "gpt_neox",
    "opt",
    "llama",
    "qwen3",
    "gemma2",
    "phi",
    "bloom",
    "falcon",
    "mixtral",
]
BOTH = ["t5", "bart"]
SMALL = {
    **dict.fromkeys(("hidden_size", "embedding_size", "word_embed_proj_dim"), 64),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "hidden_dim", "d_ff"), 96),
    **dict.fromkeys(
        ("num_hidden_layers", "num_decoder_layers", "decoder_layers", "num_key_value_heads"), 2
    ),
    **dict.fromkeys(("num_attention_heads", "decoder_attention_heads"), 4),
}


def make_images(name):
    if name in TIMM:
        model = timm.create_model(name)
    else:
        backbone = {"weights_backbone": None} if "raspp" in name else {}
        model = torchvision.models.get_model(name, **backbone)
    # So that every branch counts, and activations keep an ordinary size.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1)
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return model, [{"x": torch.randn(batch, 3, 224, 224)} for batch in (4, 1, 3)]


def make_text(name):
    known = transformers.AutoConfig.for_model(name)
    config = transformers.AutoConfig.for_model(
        name, **{key: n for key, n in SMALL.items() if hasattr(known, key)}
    )
    config.use_cache = False
    batches = []
    for batch, length in ((3, 20), (2, 33), (4, 70)):
        ids = torch.randint(5, 1000, (batch, length))
        mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
        batches.append(
            {"input_ids": ids, "attention_mask": mask.long()}
            | ({"decoder_input_ids": ids} if name in BOTH else {})
        )
    return transformers.AutoModel.from_config(config), batches


def result_of(model, inputs):
    torch.manual_seed(1)
    result = model(inputs["x"]) if "x" in inputs else model(**inputs)
    return result if isinstance(result, torch.Tensor) else next(iter(result.values()))


def assert_near(got, expected, tolerance):
    assert (got - expected).norm() <= tolerance * expected.norm()


@pytest.fixture(params=[*TIMM, *TORCHVISION, *ENCODERS, *DECODERS, *BOTH])
def architecture(request):
    torch.manual_seed(0)
    return (make_images if request.param in TIMM + TORCHVISION else make_text)(request.param)


@pytest.fixture
def case(architecture):
    torch.compiler.reset()
    fatwood.reset_stats()
    yield architecture
    assert any(
        name.startswith("graph::") and "torch" not in tiers
        for name, tiers in fatwood.stats().items()
    )


@torch.no_grad()
def test_frozen_inference_at_changing_sizes(case):
    model, batches = case
    compiled = torch.compile(model.eval(), backend="fatwood", options={"freezing": True})
    for inputs in batches:
        got, expected = result_of(compiled, inputs), result_of(model, inputs)
        assert got.stride() == expected.stride()
        assert_near(got, expected, 1e-3)


@torch.no_grad()
def test_export_at_changing_sizes(architecture, tmp_path):
    model, batches = architecture
    first, auto = batches[0], torch.export.Dim.AUTO
    args, kwargs = ((first["x"],), {}) if "x" in first else ((), first)
    shapes = [{0: auto} if "x" in first else {0: auto, 1: auto} for _ in first]
    export = partial(fatwood.export, model.eval(), args, tmp_path / "a.fw", shapes, kwargs=kwargs)
    if isinstance(model, transformers.MixtralModel):
        with pytest.raises(NotImplementedError, match=r"no kernel.*\n.*moe\.py"):
            export()
        return
    export()
    loaded = fatwood.load(tmp_path / "a.fw")
    for inputs in batches:
        assert_near(result_of(loaded, inputs), result_of(model, inputs), 1e-3)


def test_training(case):
    model, batches = case
    twin, outcomes = copy.deepcopy(model.train()), []
    for own, run in ((model, torch.compile(model, backend="fatwood")), (twin, twin)):
        result = result_of(run, batches[0])
        (result * torch.randn(result.shape)).sum().backward()
        # PyTorch gives a compiled graph zeros for an output that is not used.
        gradients = [(0 * x if x.grad is None else x.grad).flatten() for x in own.parameters()]
        outcomes.append((result, torch.cat(gradients)))
    assert_near(outcomes[0][0], outcomes[1][0], 1e-3)
    # An activation near 0 may fall on the other side of a ReLU.
    assert_near(outcomes[0][1], outcomes[1][1], 3e-2)
