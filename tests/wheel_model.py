"""What check_wheel.sh runs: a small model under enable(), compiled and exported, against stock."""

import shutil
import tempfile

import fatwood
import torch
from torch import nn

assert not any(map(shutil.which, ("cc", "c++", "gcc", "g++", "clang", "clang++")))
torch.manual_seed(0)
layers = (
    nn.Conv2d(3, 16, 3),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16 * 14 * 14, 10),
)
model, images = nn.Sequential(*layers).eval(), torch.randn(4, 3, 16, 16)


def results(function):
    output = function(images)
    return output, torch.autograd.grad(output.square().sum(), list(model.parameters()))


def check(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    assert {tier for tiers in fatwood.stats().values() for tier in tiers} - {"torch"}
    fatwood.reset_stats()


stock = results(model)
with fatwood.enable():
    check(results(model), stock)
check(results(torch.compile(model, backend="fatwood", fullgraph=True)), stock)
with torch.no_grad():
    check(torch.compile(model, backend="fatwood", options={"freezing": True})(images), stock[0])
with tempfile.TemporaryDirectory() as folder:
    fatwood.export(model, (images,), f"{folder}/model.fw")
    exported = fatwood.load(f"{folder}/model.fw")
    torch.testing.assert_close(exported(images), stock[0], rtol=1e-4, atol=1e-4)
print(f"PyTorch {torch.__version__}: enable(), torch.compile and export work without a compiler.")
