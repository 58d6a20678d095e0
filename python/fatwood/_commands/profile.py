"""The report of `fatwood profile`."""

import ctypes
import time
from collections import defaultdict

from tabulate import tabulate

from fatwood import _binding
from fatwood._commands.output import Output, Report, printable
from fatwood._library import memory_stats

_Row = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 4, ctypes.c_uint64, ctypes.c_double)
_MOST_CALLS = 10


def _by_time(rows: list[Report]) -> list[Report]:
    return sorted(rows, key=lambda row: -row["seconds"])


def _collect(started: float) -> Report:
    by_shapes: dict[tuple[str, str, str | None], list[Report]] = defaultdict(list)

    def add(name: bytes, tier: bytes, why: bytes, shapes: bytes, calls: int, spent: float) -> None:
        key = name.decode(errors="replace"), tier.decode(errors="replace"), why.decode() or None
        by_shapes[key].append({"shapes": shapes.decode(), "calls": calls, "seconds": spent})

    elapsed = time.monotonic() - started
    wall, busy = ctypes.c_double(), ctypes.c_double()
    if binding := _binding.loaded():
        binding.fatwood_report_profile(_Row(add), ctypes.byref(wall), ctypes.byref(busy))
    operators, costliest = [], []
    for (operator, tier, reason), parts in by_shapes.items():
        who = {"operator": operator, "tier": tier, "reason": reason}
        totals = {key: sum(part[key] for part in parts) for key in ("calls", "seconds")}
        operators.append(who | totals)
        costliest += [who | part for part in parts]
    return {
        "operators": _by_time(operators),
        "costliest_calls": _by_time(costliest)[:_MOST_CALLS],
        "wall_seconds": wall.value,
        "outside_seconds": wall.value - busy.value,
        "skipped_seconds": max(elapsed - wall.value, 0),
        "pool_peak_bytes": memory_stats()["peak"],
    }


def _table(rows: list[Report], total: float, last_key: str, last_header: str) -> str:
    cells = [
        (
            printable(row["operator"]),
            row["calls"],
            row["seconds"] * 1e3,
            row["seconds"] / total,
            printable(row["tier"]),
            row[last_key],
        )
        for row in rows
    ]
    headers = ("operator", "calls", "ms", "share", "tier", last_header)
    return tabulate(cells, headers, floatfmt=("", "", ".2f", ".1%"))


def _show(report: Report) -> str:
    rows, wall = report["operators"], report["wall_seconds"]
    total = sum(row["seconds"] for row in rows)
    if not _binding.loaded():
        return "fatwood was not loaded in this process. That happens when it imports PyTorch."
    if not total:
        return f"No operator ran. The first {report['skipped_seconds']:.2f} s are left out."
    ours = sum(row["seconds"] for row in rows if row["tier"] != "torch")
    return (
        f"{_table(rows, total, 'reason', 'why it fell back')}\n\nThe costliest calls:\n\n"
        f"{_table(report['costliest_calls'], total, 'shapes', 'shapes')}\n\n"
        f"Wall time was {wall * 1e3:.1f} ms, of which {report['outside_seconds'] / wall:.1%} was "
        f"outside operators. The first {report['skipped_seconds']:.2f} s are left out.\n"
        f"Operators took {total * 1e3:.1f} ms, of which {ours * 1e3:.1f} ms in fatwood's kernels. "
        f"The pool's peak was {report['pool_peak_bytes'] / 2**20:.1f} MiB."
    )


def report_profile(output: Output, started: float) -> bool:
    report = _collect(started)
    return output.write(report, _show(report))
