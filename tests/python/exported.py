"""The models whose files are kept in tests/stored, for Python's tests, C's and the fuzzer.

Running this writes files in the current format. Those that are kept must never change, so a new
format gets new ones beside them.
"""

import sys
from pathlib import Path

import fatwood
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

STORED = Path(__file__).parents[1] / "stored"


def wave(*shape, phase=0.0):
    """Numbers that do not depend on PyTorch's generator or initialisers."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (steps * steps * 0.37 + phase).sin().float().view(shape)


def settle(model):
    for place, (name, tensor) in enumerate(sorted(model.state_dict().items())):
        if tensor.is_floating_point():
            tensor.copy_(wave(*tensor.shape, phase=place) * 0.3 + name.endswith("_var"))
    return model.eval()


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(8, 16, 1),
            nn.Hardswish(),
            nn.Conv2d(16, 16, 3, 1, 1, groups=16),
            nn.GroupNorm(2, 16),
            nn.Conv2d(16, 8, 1, bias=False),
            nn.BatchNorm2d(8),
        )
        self.head = nn.Linear(16, 5)

    def forward(self, image):
        x = self.stem(image)
        x = x + self.block(x)
        coarse = F.interpolate(F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2), (12, 10), mode="bilinear")
        features = torch.cat([x, coarse], 1).sigmoid().mean((2, 3))
        return self.head(features)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(48, 32)
        self.gain = nn.Parameter(torch.ones(32))
        self.attend = nn.Linear(32, 96)
        self.norm = nn.LayerNorm(32)
        self.gate, self.up = nn.Linear(32, 32, bias=False), nn.Linear(32, 32)
        self.head = nn.Linear(32, 48)

    def forward(self, ids, mask):
        x = self.embed(ids)
        normed = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * self.gain
        query, key, value = self.attend(normed).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        angles = torch.arange(ids.shape[1])[:, None] * torch.linspace(1, 0.1, 8).repeat(2)
        turned = torch.cat([-query[..., 8:], query[..., :8]], -1)
        query = query * angles.cos() + turned * angles.sin()
        scores = query @ key.mT * 0.25 + torch.where(mask, 0.0, -1e9)[:, None, None]
        value = scores.softmax(-1) @ value
        value = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = self.norm(x + value.transpose(1, 2).flatten(2))
        logits = self.head(F.silu(self.gate(x)) * F.gelu(self.up(x), approximate="tanh"))
        return {"logits": logits, "next": ids[:, -1] * 2 + 1}


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Conv1d(4, 6, 2, stride=2)
        self.lstm = nn.LSTM(6, 5, bidirectional=True, batch_first=True)

    def forward(self, frames):
        states, (last, _) = self.lstm(self.front(frames).mT)
        best = states.topk(3)
        total = states.bfloat16().cumsum(1).double()
        return best.values, states.gather(2, best.indices[..., :1]), last.sum(0), total[:, -1] > 9


def images(batch):
    return (wave(batch, 3, 12, 10),)


def texts(batch, length):
    ids = (wave(batch, length).abs() * 47).long()
    return ids, torch.arange(length) <= torch.arange(batch)[:, None] + length // 2


def sounds(batch, length):
    return (wave(batch, 4, 2 * length),)


def samples():
    """By name: the model, its dynamic shapes, and inputs, of which the first are the example."""
    batch, length = Dim("batch", max=64), Dim("length", max=40)
    language = fatwood.quantize(settle(Language()), 4, exclude=["attend", "gate", "up"])
    return {
        "vision": (settle(Vision()), [{0: batch}], [images(n) for n in (2, 1, 7)]),
        "language": (
            language,
            [{0: batch, 1: length}] * 2,
            [texts(2, 5), texts(1, 1), texts(3, 40)],
        ),
        "speech": (
            settle(Speech()),
            [{0: batch, 2: 2 * Dim("steps", min=2, max=40)}],
            [sounds(2, 3), sounds(1, 2), sounds(5, 17)],
        ),
    }


if __name__ == "__main__":
    for name, (model, shapes, inputs) in samples().items():
        fatwood.export(model, inputs[0], STORED / f"{name}_{sys.argv[1]}.fw", shapes)
