"""Published models for published.py, in float32. Each takes tensors and gives one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Case = tuple[nn.Module, tuple[Tensor, ...]]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Task(nn.Module):
    """A model, with what is asked of it."""

    def __init__(self, model: Any, ask: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.ask = model, ask

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.ask(self.model, *inputs)


def download(name: str, auto: str = "AutoModel", dtype: Any = torch.float32) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return getattr(transformers, auto).from_pretrained(name, dtype=dtype)


def _tokens(batch: int, length: int) -> tuple[Tensor, Tensor]:
    """Each text has a little more padding than the one before."""
    ends = length - torch.arange(batch)[:, None] * length // (4 * batch)
    return torch.randint(999, 9999, (batch, length)), (torch.arange(length) < ends).long()


def _classifier(name: str, batch: int = 1) -> Case:
    """Its weights are random. One batch sets its statistics, so that no activation vanishes."""
    import timm

    model = timm.create_model(name)
    for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.reset_parameters()
        norm.momentum = None
    with torch.no_grad():
        model(torch.randn(2, 3, 224, 224))
    return model, (torch.randn(batch, 3, 224, 224),)


def _vgg() -> Case:
    model, inputs = _classifier("vgg11")
    return model.get_submodule("features"), inputs


def _states(model: Any, *inputs: Tensor) -> Case:
    return Task(model, lambda own, *given: own(*given)[0]), inputs


def _learning_classes(name: str) -> Case:
    model, (images,) = _classifier(name, 8)
    task = Task(model, lambda own, x, labels: F.cross_entropy(own(x), labels))
    return task, (images, torch.randint(1000, (8,)))


def _learning_sentiment() -> Case:
    model = download("distilbert/distilbert-base-uncased", "AutoModelForSequenceClassification")
    task = Task(model, lambda own, ids, mask, labels: own(ids, mask, labels=labels)[0])
    return task, (*_tokens(4, 128), torch.arange(4) % 2)


def _learning_adapters() -> Case:
    import peft

    adapters = peft.LoraConfig(r=8, target_modules="all-linear")
    model = peft.get_peft_model(download(SMOLLM, "AutoModelForCausalLM"), adapters)
    task = Task(model, lambda own, ids: own(ids, labels=ids, use_cache=False)[0])
    return task, _tokens(1, 128)[:1]


def _learning_sequences() -> Case:
    task = Task(nn.GRU(80, 128, 2), lambda own, x: own(x)[0].square().mean())
    return task, (torch.randn(200, 16, 80),)


SUITES: dict[str, dict[str, Callable[[], Case]]] = {
    "inference": {
        "ResNet-50": partial(_classifier, "resnet50"),
        "MobileNetV3": partial(_classifier, "mobilenetv3_large_100"),
        "EfficientNet-B0": partial(_classifier, "efficientnet_b0"),
        "ConvNeXt-T": partial(_classifier, "convnext_tiny"),
        "VGG-11": _vgg,
        "DINOv2-S": lambda: _states(download("facebook/dinov2-small"), torch.randn(1, 3, 224, 224)),
        "MiniLM query": lambda: _states(download(MINILM), *_tokens(1, 16)),
        "MiniLM batch": lambda: _states(download(MINILM), *_tokens(8, 128)),
        "Whisper encoder": lambda: _states(
            download("openai/whisper-tiny").encoder, torch.randn(1, 80, 3000)
        ),
        "GRU": lambda: _states(nn.GRU(80, 256, 2), torch.randn(200, 1, 80)),
    },
    "training": {
        "ResNet-18": partial(_learning_classes, "resnet18"),
        "MobileNetV3": partial(_learning_classes, "mobilenetv3_large_100"),
        "DistilBERT": _learning_sentiment,
        "SmolLM2 LoRA": _learning_adapters,
        "GRU": _learning_sequences,
    },
}
