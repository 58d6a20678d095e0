"""The chart of whole models."""

import re
from pathlib import Path

from matplotlib.figure import Figure

RIVALS, PALE, FATWOOD = ("#b8b8b8", "#6f8fb3", "#7fb39a"), "#f0b684", "#c8501e"


def draw_speedups(path: Path, labels: list[str], gains: dict[str, list[float]]) -> None:
    """Draw a group of bars for each model. The last label is fatwood's."""
    figure = Figure(figsize=(1.1 * len(gains), 3.6), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(labels)
    for place, label in enumerate(labels):
        last = place == len(labels) - 1
        bars = axes.bar(
            [model - 0.4 + (place + 0.5) * width for model in range(len(gains))],
            [values[place] for values in gains.values()],
            width,
            label=label,
            color=FATWOOD if last else PALE if "fatwood" in label else RIVALS[place],
        )
        if last:
            axes.bar_label(bars, fmt="%.1fx")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(gains)), [re.sub("[ _]", "\n", name, count=1) for name in gains])
    axes.set_ylabel("Speed of a step (stock PyTorch is 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=110)
