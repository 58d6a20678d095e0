"""`fatwood bench`: single operators on fatwood's kernels and on PyTorch's, in turns."""

import json
import statistics
from dataclasses import asdict, astuple, dataclass
from functools import partial
from pathlib import Path

import torch
from tabulate import tabulate
from tqdm import tqdm

from fatwood import __version__, enable, reset_stats, stats
from fatwood._bench import FAMILIES, cases_of
from fatwood._bench.inputs import Case, Counted, bytes_moved, floor_call
from fatwood._bench.timing import median_seconds
from fatwood._library import default_tier
from fatwood._plugin import remove_kernels

_FASTER, _SLOWER = "#c8501e", "#6f8fb3"
_SUMMARY = (
    "{speedup:.2f}x stock and {of_floor:.1f}x the floor (geometric means), worst {worst:.2f}x"
)


@dataclass
class Timing:
    case: str
    tier: str
    stock_us: float
    fatwood_us: float
    speedup: float
    of_floor: float
    gflops: float | None


def _measure(case: Case, rounds: int) -> Timing:
    name, function, arguments = case
    call = partial(function, *arguments)
    plain = floor_call(bytes_moved(case))
    times = []
    reset_stats()
    for _ in range(rounds):
        stock, floor = median_seconds(call, 0.01), median_seconds(plain, 0.005)
        with enable():
            times.append((stock, median_seconds(call, 0.01), floor))
        remove_kernels()
    stock, ours, floor = map(min, zip(*times, strict=True))
    tier = ", ".join(sorted({tier for tiers in stats().values() for tier in tiers}))
    gflops = function.flops / ours / 1e9 if isinstance(function, Counted) else None
    return Timing(name, tier, stock * 1e6, ours * 1e6, stock / ours, ours / floor, gflops)


def _summarise(timings: list[Timing]) -> dict[str, float]:
    return {
        "speedup": statistics.geometric_mean(each.speedup for each in timings),
        "worst": min(each.speedup for each in timings),
        "of_floor": statistics.geometric_mean(each.of_floor for each in timings),
    }


def _check_plot(plot: Path) -> None:
    """Raise now, and not after minutes of timing, if the chart cannot be drawn."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ModuleNotFoundError as error:
        raise RuntimeError(
            f"--plot needs matplotlib ({error}). Install it with: pip install 'fatwood[plot]'"
        ) from error
    if not plot.parent.is_dir():
        raise RuntimeError(f"--plot names a file in {plot.parent}, which is no directory")
    if plot.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise RuntimeError(
            f"--plot needs a file name that ends in .png, .svg or .pdf, not {plot.name!r}"
        )


def _draw(path: Path, results: dict[str, list[Timing]], title: str) -> None:
    """Draw a bar for each case of a lone family, or else for each family, with dots for cases."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

    [first, *others] = results.values()
    rows = list(results.items()) if others else [(each.case, [each]) for each in first]
    figure = Figure(figsize=(10, 1.4 + len(rows) * (0.32 if others else 0.2)), layout="constrained")
    axes = figure.subplots()
    means = [_summarise(timings)["speedup"] for _, timings in rows]
    colours = [_FASTER if mean >= 1 else _SLOWER for mean in means]
    axes.barh(range(len(rows)), [mean - 1 for mean in means], left=1, color=colours)
    for place, (_, timings) in enumerate(rows if others else []):
        axes.plot(
            [each.speedup for each in timings], [place] * len(timings), "k.", alpha=0.35, ms=4
        )
    axes.set_yticks(range(len(rows)), [name for name, _ in rows], fontsize=9)
    axes.secondary_yaxis("right").set_yticks(
        range(len(rows)), [f"{mean:.2f}x" for mean in means], fontsize=9
    )
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    gains = [each.speedup for _, timings in rows for each in timings]
    axes.set(xlim=(min(*gains, 1) / 1.2, max(*gains, 2) * 1.2), ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed-up over stock" + " (bars: geometric means; dots: cases)" * bool(others))
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=110)


def run_bench(
    families: list[str], only: str, stretch: float, rounds: int, plot: Path | None, as_json: bool
) -> None:
    if plot:
        _check_plot(plot)
    enable(only=[])
    results = {}
    for family in families or FAMILIES:
        chosen = [case for case in cases_of(family, stretch) if only in case[0]]
        if not chosen:
            continue
        results[family] = [
            _measure(case, rounds) for case in tqdm(chosen, family, leave=False, disable=None)
        ]
        if not as_json:
            headers = [family, "tier", "stock us", "fatwood us", "speed-up", "of floor"]
            headers += ["GFLOP/s"] * any(each.gflops for each in results[family])
            rows = [astuple(each)[: len(headers)] for each in results[family]]
            print(tabulate(rows, headers, floatfmt=".2f"))
            print(f"{family}: {_SUMMARY.format_map(_summarise(results[family]))}\n", flush=True)
    if not results:
        raise RuntimeError(f"no case's name holds {only!r}")
    machine = {
        "fatwood": __version__,
        "torch": torch.__version__,
        "tier": default_tier(),
        "threads": torch.get_num_threads(),
    }
    if as_json:
        found = {
            name: _summarise(own) | {"cases": list(map(asdict, own))}
            for name, own in results.items()
        }
        print(json.dumps(machine | {"families": found}))
    if plot:
        _draw(
            plot,
            results,
            "fatwood {fatwood} ({tier}) beside PyTorch {torch}, on {threads} threads".format_map(
                machine
            ),
        )
