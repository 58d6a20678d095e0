"""Time exported models: a step beside the frozen compiled model, and a start beside ONNX Runtime.

It needs the extra `bench`, GNU time, and CMake for examples/classify.c.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fatwood
import published
from fatwood._bench.timing import in_fresh_process, median_seconds
from fatwood._library import PACKAGE
from published_models import SUITES
from tabulate import tabulate

CLASSIFIERS = ("ResNet-50", "MobileNetV3")
IMPORTS = "import os, sys, numpy, onnxruntime"
FIRST_RESULT = f"""{IMPORTS}
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = len(os.sched_getaffinity(0))
session = onnxruntime.InferenceSession(sys.argv[1], settings)
session.run(None, {{session.get_inputs()[0].name: numpy.ones((1, 3, 224, 224), "float32")}})
"""


def export(name: str, path: Path) -> None:
    fatwood.export(*published.build("inference", name), path)


def measure(name: str, path: Path) -> published.Timing:
    step = functools.partial(fatwood.load(path), *published.build("inference", name)[1])
    return published.Timing(median_seconds(step, 2.0), 0, step().numpy().copy())


def compare_steps(name: str, folder: Path, rounds: int) -> list[float]:
    path = folder / "model.fw"
    in_fresh_process(export, name, path)
    best = [float("inf")] * 2
    for _ in range(rounds):
        compiled = in_fresh_process(published.measure, "inference", name, published.COMPILED, path)
        exported = in_fresh_process(measure, name, path)
        published.check_result(name, "the exported model", exported.result, compiled.result)
        best = [min(best[0], compiled.seconds), min(best[1], exported.seconds)]
    return [1e3 * best[0], 1e3 * best[1], best[0] / best[1]]


def time_process(command: list[str | Path], folder: Path) -> tuple[float, float]:
    """Return its milliseconds and its peak MB. A child of this process would inherit our peak."""
    report = folder / "usage"
    start = time.perf_counter()
    timed: list[str | Path] = ["time", "-f", "%M", "-o", report, *command]
    subprocess.run(timed, check=True, stdout=subprocess.DEVNULL)
    return 1e3 * (time.perf_counter() - start), int(report.read_text()) * 1024 / 1e6


def compare_starts(name: str, folder: Path) -> list[list[str | float]]:
    ours, theirs, image = folder / "model.fw", folder / "model.onnx", folder / "image.ppm"
    in_fresh_process(export, name, ours)
    in_fresh_process(published.export, name, theirs)
    image.write_bytes(b"P6 224 224 255\n" + bytes(range(224)) * 224 * 3)
    commands: dict[str, list[str | Path]] = {
        "examples/classify.c": [folder / "classify", ours, image],
        "ONNX Runtime, from Python": [sys.executable, "-c", FIRST_RESULT, theirs],
        "of which Python and imports": [sys.executable, "-c", IMPORTS],
    }
    runs = [[time_process(each, folder) for each in commands.values()] for _ in range(7)]
    return [
        [name, side, *map(statistics.median, zip(*own, strict=True))]
        for side, own in zip(commands, zip(*runs, strict=True), strict=True)
    ]


def build_example(folder: Path) -> None:
    examples = Path(__file__).parents[1] / "examples"
    steps: list[list[str | Path]] = [
        ["-S", examples, "-B", folder, f"-DCMAKE_PREFIX_PATH={PACKAGE}"],
        ["--build", folder],
    ]
    for step in steps:
        subprocess.run(["cmake", *step], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("steps", "starts"))
    parser.add_argument("--only", default="", help="the models whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    names = SUITES["inference"] if options.measure == "steps" else CLASSIFIERS
    chosen = [name for name in names if options.only in name]
    rows: list[list[str | float]]
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure == "steps":
            rows = [[name, *compare_steps(name, Path(scratch), options.rounds)] for name in chosen]
            headers = ["ms a step", "compiled", "exported", "speed-up"]
        else:
            build_example(Path(scratch))
            rows = [row for name in chosen for row in compare_starts(name, Path(scratch))]
            headers = ["model", "process", "ms to the first result", "peak MB"]
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
