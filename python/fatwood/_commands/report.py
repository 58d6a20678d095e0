"""`fatwood profile` and `fatwood check`: running a program, and reporting on it however it ends."""

import atexit
import ctypes
import json
import os
import runpy
import signal
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tabulate import tabulate

from fatwood import _binding
from fatwood._library import memory_stats, operators

Report = dict[str, Any]

_TEXT, _COUNT, _REAL = ctypes.c_char_p, ctypes.c_uint64, ctypes.c_double
_ProfileRow = ctypes.CFUNCTYPE(None, _TEXT, _TEXT, _TEXT, _COUNT, _REAL)
_CheckRow = ctypes.CFUNCTYPE(None, _TEXT, _COUNT, ctypes.c_bool, _REAL, _TEXT, _TEXT)


def _profile() -> Report:
    rows: list[Report] = []
    has_kernel = set(operators())

    def add(name: bytes, tier: bytes, why: bytes, calls: int, seconds: float) -> None:
        operator, reason = name.decode(errors="replace"), why.decode() or None
        if reason == "no kernel" and operator in has_kernel:
            reason = "not enabled"
        rows.append(
            {
                "operator": operator,
                "tier": tier.decode(errors="replace"),
                "reason": reason,
                "calls": calls,
                "seconds": seconds,
            }
        )

    if binding := _binding.loaded():
        binding.fatwood_report_profile(_ProfileRow(add))
    rows.sort(key=lambda row: -row["seconds"])
    return {"operators": rows, "pool_peak_bytes": memory_stats()["peak"]}


def _show_profile(report: Report) -> str:
    rows = report["operators"]
    total = sum(row["seconds"] for row in rows)
    ours = sum(row["seconds"] for row in rows if row["tier"] != "torch")
    table = [
        (
            _printable(row["operator"]),
            row["calls"],
            row["seconds"] * 1e3,
            row["seconds"] / total,
            _printable(row["tier"]),
            row["reason"],
        )
        for row in rows
    ]
    headers = ("operator", "calls", "ms", "share", "tier", "why it fell back")
    return (
        f"{tabulate(table, headers, floatfmt=('', '', '.2f', '.1%'))}\n\n"
        f"Operators took {total * 1e3:.1f} ms, of which {ours * 1e3:.1f} ms in fatwood's kernels. "
        f"The pool's peak was {report['pool_peak_bytes'] / 2**20:.1f} MiB."
    )


def _users_line(stack: bytes) -> str | None:
    """Return the innermost line outside installed packages, or else outside PyTorch."""
    paths = sysconfig.get_paths()
    ours = (
        "<",
        paths["stdlib"] + os.sep,
        str(Path(sys.modules["torch"].__path__[0])) + os.sep,
        str(Path(__file__).parents[1]) + os.sep,
    )
    frames = os.fsdecode(stack).split("\x1e")[:-1]
    installed = (paths["purelib"] + os.sep, paths["platlib"] + os.sep, paths["scripts"] + os.sep)
    own = [frame for frame in frames if not frame.startswith((*ours, *installed))]
    return next(iter(own or (frame for frame in frames if not frame.startswith(ours[2:]))), None)


def _check() -> Report:
    rows: dict[str, Report] = defaultdict(lambda: {"stock": None})

    def add(
        name: bytes, calls: int, is_stock: bool, error: float, shapes: bytes, stack: bytes
    ) -> None:
        # JSON has no infinity.
        worst = {
            "error": min(error, sys.float_info.max),
            "shapes": shapes.decode(),
            "line": _users_line(stack),
        }
        operator = name.decode()
        rows[operator] |= {
            "operator": operator,
            "calls": calls,
            "stock" if is_stock else "fatwood": worst,
        }

    if binding := _binding.loaded():
        binding.fatwood_report_check(_CheckRow(add))
    return {"operators": sorted(rows.values(), key=lambda row: -row["fatwood"]["error"])}


def _show_check(report: Report) -> str:
    def error(worst: Report | None) -> str:
        return (
            "not run"
            if not worst
            else "inf"
            if worst["error"] == sys.float_info.max
            else f"{worst['error']:.1e}"
        )

    table = [
        (
            row["operator"],
            row["calls"],
            error(row["fatwood"]),
            error(row["stock"]),
            row["fatwood"]["shapes"],
            _printable(row["fatwood"]["line"] or ""),
        )
        for row in report["operators"]
    ]
    headers = ("operator", "calls", "fatwood's error", "stock's", "fatwood's worst call", "at")
    return (
        f"{tabulate(table, headers, disable_numparse=True)}\n\n"
        "An error is the largest difference from float64, over that result's largest value."
    )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


_KINDS: dict[str, tuple[Callable[[], Report], Callable[[Report], str]]] = {
    "profile": (_profile, _show_profile),
    "check": (_check, _show_check),
}


def _report_at_the_end(kind: str, as_json: bool) -> None:
    process, (collect, show) = os.getpid(), _KINDS[kind]
    # The program may close or redirect its own.
    stream = os.fdopen(os.dup(2), "w", errors="backslashreplace")

    def report() -> None:
        if os.getpid() == process and _binding.watch(None):
            found = collect()
            print(
                json.dumps(found) if as_json else f"\nfatwood {kind}\n\n{show(found)}",
                file=stream,
                flush=True,
            )

    def report_and_end(number: int, _: object) -> None:
        report()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    atexit.register(report)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, report_and_end)


def _run_script(path: str) -> None:
    """runpy would change argv[0], and take __main__ away while the program's threads still run."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, main.__loader__ = path, (loader := SourceFileLoader("__main__", path))
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def run_and_report(kind: str, program: list[str], is_module: bool, as_json: bool) -> None:
    """Run the program as Python would. PyTorch enables fatwood when the program imports it."""
    _binding.watch(kind)
    os.register_at_fork(after_in_child=lambda: _binding.watch(None))
    _report_at_the_end(kind, as_json)
    os.environ["FATWOOD"] = "1"
    sys.argv = program
    sys.path[0] = str(Path.cwd() if is_module else Path(program[0]).resolve().parent)
    try:
        if is_module:
            runpy.run_module(program[0], run_name="__main__", alter_sys=True)
        else:
            _run_script(str(Path(program[0]).absolute()))
    except Exception as error:
        # Python's own report, without the frames that started the program.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
