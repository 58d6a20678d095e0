"""Time published models on fatwood, on stock PyTorch and on the runtimes that people export to.

Each measurement has a process of its own. It needs the extra `bench`.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import fatwood
import torch
from chart import draw_speedups
from fatwood._bench.timing import in_fresh_process, median_seconds
from published_models import SUITES, Case
from tabulate import tabulate

STOCK, EAGER, COMPILED = "stock", "fatwood", "fatwood compiled"
RUNTIMES = ("ONNX Runtime", "OpenVINO")
TOLERANCE = 1e-3  # Of the largest value in stock's result.


class Timing(NamedTuple):
    seconds: float
    first_seconds: float
    result: Any


def build(suite: str, name: str) -> Case:
    torch.manual_seed(0)
    model, inputs = SUITES[suite][name]()
    return model.train(suite == "training"), inputs


def export(name: str, path: Path) -> None:
    torch.onnx.export(*build("inference", name), path, verbose=False)


def load_exported(runtime: str, path: Path, arrays: list[Any]) -> Callable[[], Any]:
    if runtime == "OpenVINO":
        import openvino

        # It would otherwise take bfloat16 where the processor has it.
        config = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        }
        compiled = openvino.compile_model(path, "CPU", config)
        return lambda: compiled(arrays, share_inputs=True, share_outputs=True)[0]
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, settings)
    names = [each.name for each in session.get_inputs()]
    return lambda: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def make_step(side: str, model: Any, inputs: tuple[torch.Tensor, ...]) -> Callable[[], Any]:
    # Stock gets the pool too, so that page faults are not counted against it.
    fatwood.enable(only=None if side in (EAGER, COMPILED) else [])
    if side == COMPILED:
        model = torch.compile(model, backend="fatwood", options={"freezing": not model.training})
    elif side == "Inductor":
        options: dict[str, Any] = {"freezing": not model.training, "fallback_random": True}
        model = torch.compile(model, options=options)
    if not model.training:
        torch.set_grad_enabled(False)
        return functools.partial(model, *inputs)
    optimizer = torch.optim.AdamW((x for x in model.parameters() if x.requires_grad), 1e-5)

    def train() -> Any:
        (loss := model(*inputs)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return train


def measure(suite: str, name: str, side: str, exported: Path) -> Timing:
    model, inputs = build(suite, name)
    start = time.perf_counter()
    if side in RUNTIMES:
        step = load_exported(side, exported, [x.numpy() for x in inputs])
    else:
        step = make_step(side, model, inputs)
    result = torch.as_tensor(step()).numpy().copy()
    first = time.perf_counter() - start
    return Timing(median_seconds(step, 2.0), first, result)


def check_result(name: str, side: str, result: Any, expected: Any) -> None:
    if not abs(result - expected).max() <= TOLERANCE * abs(expected).max():
        raise SystemExit(f"{name} gives other numbers on {side}")


def compare(suite: str, name: str, sides: list[str], rounds: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.onnx")
        if set(sides) & set(RUNTIMES):
            in_fresh_process(export, name, exported)
        runs = [
            {side: in_fresh_process(measure, suite, name, side, exported) for side in sides}
            for _ in range(rounds)
        ]
    best = {side: min((run[side] for run in runs), key=lambda t: t.seconds) for side in sides}
    for side, timing in best.items():
        check_result(name, side, timing.result, best[STOCK].result)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--beside", nargs="*", choices=("Inductor", *RUNTIMES), metavar="RIVAL")
    parser.add_argument("--only", default="", help="the models whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-ups there")
    options = parser.parse_args()
    exportable = RUNTIMES if options.suite == "inference" else ()
    rivals = [STOCK, *(exportable if options.beside is None else options.beside)]
    names = [name for name in SUITES[options.suite] if options.only in name]
    if not exportable and set(rivals) & set(RUNTIMES):
        parser.error("only PyTorch can train")
    if not names:
        parser.error(f"no model's name holds {options.only!r}")
    sides = [*rivals, EAGER, COMPILED]
    rows, gains, leads = [], {}, []
    for name in names:
        best = compare(options.suite, name, sides, options.rounds)
        gains[name] = [best[STOCK].seconds / best[side].seconds for side in sides[1:]]
        leads.append(min(best[rival].seconds for rival in rivals) / best[COMPILED].seconds)
        times = [best[side].seconds * 1e3 for side in sides]
        rows.append([name, *times, leads[-1], best[COMPILED].first_seconds])
    means = [statistics.geometric_mean(each) for each in zip(*gains.values(), strict=True)]
    rows.append(["speed-up over stock", 1, *means, statistics.geometric_mean(leads)])
    headers = ["ms a step", *sides, "its lead on the best rival", "its first call, s"]
    print(tabulate(rows, headers, floatfmt=".2f"))
    if options.plot:
        draw_speedups(options.plot, sides[1:], gains | {"geometric mean": means})


if __name__ == "__main__":
    main()
