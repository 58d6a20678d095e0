"""Run three small models on stock PyTorch, under fatwood.enable(), and compiled by fatwood."""

import fatwood
import torch
from fatwood._bench.timing import median_seconds
from tabulate import tabulate
from torch import nn
from workloads import Pyramid, Residual, Step, UNet3d, inference, trainer


def segmenting() -> tuple[nn.Module, Step]:
    model = Pyramid()
    return model, inference(model, torch.randn(1, 3, 256, 256))


def mixing() -> tuple[nn.Module, Step]:
    blocks = (
        Residual(nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
        for _ in range(8)
    )
    model = nn.Sequential(*blocks)
    return model, inference(model, torch.randn(16, 256))


def learning() -> tuple[nn.Module, Step]:
    model, x = UNet3d(), torch.randn(2, 1, 48, 48, 48)
    return model, trainer(model, lambda: model(x).square().mean())


MODELS = {
    "segmenting an image": segmenting,
    "an MLP on 16 rows": mixing,
    "training a U-Net": learning,
}


def run(name: str, side: str) -> tuple[float, float]:
    """Return the median milliseconds of a step, and the result of the first."""
    torch.manual_seed(0)
    model, step = MODELS[name]()
    if side == "compiled":
        model.compile(backend="fatwood", options={"freezing": not model.training})
    first = step().item()
    return median_seconds(step, 1.0) * 1e3, first


def main() -> None:
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads\n")
    stock = {name: run(name, "stock") for name in MODELS}
    fatwood.enable()
    rows = []
    for name in MODELS:
        for side in ("stock", "eager", "compiled"):
            step, result = stock[name] if side == "stock" else run(name, side)
            rows.append((name, side, step, stock[name][0] / step, result))
    headers = ("model", "side", "step ms", "speed-up", "first result")
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".2f", ".6f")))


if __name__ == "__main__":
    main()
