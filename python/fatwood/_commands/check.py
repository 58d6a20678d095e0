"""The report of `fatwood check`, and its verdict."""

import ctypes
import os
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate

from fatwood import _binding
from fatwood._commands.output import Output, Report, printable
from fatwood._library import PACKAGE

_TEXT, _COUNT, _REAL = ctypes.c_char_p, ctypes.c_uint64, ctypes.c_double
_Row = ctypes.CFUNCTYPE(None, _TEXT, _COUNT, _COUNT, ctypes.c_bool, _REAL, _REAL, *[_TEXT] * 3)
_SkippedRow = ctypes.CFUNCTYPE(None, _TEXT, _COUNT)
# JSON has no infinity.
_INFINITE = sys.float_info.max


def _users_line(stack: bytes) -> str | None:
    """Return the innermost line outside installed packages, or else outside PyTorch."""
    paths = sysconfig.get_paths()

    def outside(frames: list[str], *folders: str | Path) -> list[str]:
        starts = tuple(f"{folder}{os.sep}" for folder in folders)
        return [frame for frame in frames if not frame.startswith(starts)]

    frames = outside(os.fsdecode(stack).split("\x1e")[:-1], *sys.modules["torch"].__path__, PACKAGE)
    # Of the code that has no file, only that of -c is the user's.
    frames = [frame for frame in frames if not frame.startswith("<") or "<string>" in frame]
    own = outside(frames, *(paths[name] for name in ("stdlib", "purelib", "platlib", "scripts")))
    return min(own or frames, key=lambda frame: frame.startswith("<"), default=None)


def _collect() -> Report:
    rows: dict[str, Report] = defaultdict(lambda: {"stock": None})
    skipped: dict[str, int] = {}

    def add(
        name: bytes,
        calls: int,
        failures: int,
        is_stock: bool,
        error: float,
        limit: float,
        output: bytes,
        shapes: bytes,
        stack: bytes,
    ) -> None:
        worst = {
            "error": min(error, _INFINITE),
            "limit": limit,
            "output": output.decode(),
            "shapes": shapes.decode(),
            "line": _users_line(stack),
        }
        operator = name.decode()
        rows[operator] |= {
            "operator": operator,
            "calls": calls,
            "failed_calls": failures,
            "stock" if is_stock else "fatwood": worst,
        }

    if binding := _binding.loaded():
        binding.fatwood_report_check(
            _Row(add), _SkippedRow(lambda name, calls: skipped.update({name.decode(): calls}))
        )
    found = sorted(
        rows.values(), key=lambda row: (not row["failed_calls"], -row["fatwood"]["error"])
    )
    verdict = "fail" if any(row["failed_calls"] for row in found) else "pass"
    return {"operators": found, "not_compared": skipped, "verdict": verdict if found else "empty"}


def _error(worst: Report | None) -> str:
    if not worst:
        return "not run"
    return "inf" if worst["error"] == _INFINITE else f"{worst['error']:.1e}"


def _judgement(row: Report) -> str:
    if row["failed_calls"]:
        return f"{row['failed_calls']} FAILED"
    return "ok" if row["fatwood"]["error"] <= row["fatwood"]["limit"] else "like stock"


def _verdict(report: Report) -> str:
    rows = report["operators"]
    if report["verdict"] == "empty":
        return "Verdict: EMPTY. No call was compared. Child processes are not watched."
    calls, failed = (sum(row[key] for row in rows) for key in ("calls", "failed_calls"))
    if report["verdict"] == "pass":
        return f"Verdict: PASS. Of {calls} calls, none is less accurate than rounding explains."
    worst = rows[0]["fatwood"]
    return printable(
        f"Verdict: FAIL. Of {calls} calls, {failed} failed. The worst is {worst['output']} of "
        f"{rows[0]['operator']}: its error is {_error(worst)}, and the limit {worst['limit']:g}."
    )


def _show(report: Report) -> str:
    cells = [
        (
            row["operator"],
            row["calls"],
            _judgement(row),
            _error(row["fatwood"]),
            _error(row["stock"]),
            printable(row["fatwood"]["output"]),
            row["fatwood"]["shapes"],
            printable(row["fatwood"]["line"] or ""),
        )
        for row in report["operators"]
    ]
    headers = "operator", "calls", "verdict", "error", "stock's", "output", "worst call", "at"
    lines = []
    if cells:
        lines += [
            f"{tabulate(cells, headers, disable_numparse=True)}\n",
            "An error is the largest difference from float64, over the size of the output or of "
            "its terms.",
        ]
    if report["not_compared"]:
        lines.append(f"Not compared: {', '.join(report['not_compared'])}.")
    return "\n".join([*lines, _verdict(report)])


def report_check(output: Output, strict: bool) -> bool:
    report = _collect()
    written = output.write(report, _show(report), _verdict(report))
    return written and (report["verdict"] == "pass" or not strict)
