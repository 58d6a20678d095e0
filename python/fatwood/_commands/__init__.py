"""The `fatwood` command. Each subcommand imports what it needs, since PyTorch is slow to load."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fatwood._bench import FAMILIES
from fatwood._build import ensure_binding
from fatwood._library import __version__, default_tier

Options = argparse.Namespace


def _check_autoload() -> None:
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        raise RuntimeError(
            "TORCH_DEVICE_BACKEND_AUTOLOAD stops PyTorch from loading fatwood; unset it."
        )
    default_tier()


def _run(options: Options) -> NoReturn:
    """Become Python itself, so that the program's argv, path, signals and status are as usual."""
    _check_autoload()
    command = [sys.executable, "-m" if options.module else "--", *options.program]
    os.execve(sys.executable, command, {**os.environ, "FATWOOD": "1"})


def _report(options: Options) -> None:
    from fatwood._commands.report import run_and_report

    _check_autoload()
    if not options.module and not Path(options.program[0]).is_file():
        options.parser.error(f"there is no script {options.program[0]!r}")
    run_and_report(options.name, options.program, options.module, options.json)


def _bench(options: Options) -> None:
    from fatwood._commands.bench import run_bench

    run_bench(
        options.families, options.only, options.stretch, options.rounds, options.plot, options.json
    )


def _ops(options: Options) -> None:
    from fatwood._commands.ops import list_operators

    # So that `| head` ends it quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    list_operators(options.pattern, options.json)


def _check_backend(options: Options) -> NoReturn:
    from fatwood._commands.check_backend import check_backend

    # Calls that the back end declines are counted, and are no error.
    os.environ.pop("FATWOOD_FALLBACK", None)
    sys.exit(not check_backend(options.path, options.samples, options.seed, options.json))


def _info(_: Options) -> None:
    from fatwood._commands.info import show_info

    show_info()


def _build(_: Options) -> None:
    print(ensure_binding())


def _positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (number := convert(text)) < math.inf:
            raise ValueError(text)
        return number

    return positive_number


def _family(name: str) -> str:
    if name not in FAMILIES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(FAMILIES)}")
    return name


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fatwood",
        description="Run PyTorch programs on fatwood's kernels, and see what they do.",
    )
    parser.add_argument("--version", action="version", version=f"fatwood {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="name")

    def add(
        name: str,
        command: Callable[[Options], None],
        summary: str,
        more: str = "",
        *,
        json: bool = True,
    ) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}. {more}"
        )
        own.set_defaults(command=command, parser=own)
        if json:
            own.add_argument("--json", action="store_true", help="print JSON, not a table")
        return own

    ends = (
        "The report goes to stderr however the program ends, and the exit status is the program's."
    )
    for own in (
        add("run", _run, "run a Python program with fatwood enabled", json=False),
        add(
            "profile", _report, "run a program, and show each operator's calls, time and tier", ends
        ),
        add(
            "check",
            _report,
            "run a program, and compare fatwood's results and stock's with float64",
            ends,
        ),
    ):
        own.usage = f"{own.prog} [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
        own.add_argument(
            "-m", dest="module", action="store_true", help="run a module, not a script"
        )
        own.add_argument(
            "program", nargs=argparse.REMAINDER, help="the script or module, and its arguments"
        )

    bench = add(
        "bench",
        _bench,
        "time operators beside stock on this machine",
        "Both sides use the memory pool. The floor is torch.neg over as many bytes.",
    )
    bench.add_argument(
        "families",
        nargs="*",
        type=_family,
        metavar="FAMILY",
        help=f"all by default: {', '.join(FAMILIES)}",
    )
    bench.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-ups there")
    bench.add_argument(
        "--only", default="", metavar="TEXT", help="only the cases whose name holds this"
    )
    bench.add_argument(
        "--stretch", type=_positive(float), default=1, help="multiply the sizes by this"
    )
    bench.add_argument(
        "--rounds", type=_positive(int), default=3, help="the best counts (default 3)"
    )

    ops = add("ops", _ops, "list the operators, with their dtypes and this machine's tiers")
    ops.add_argument(
        "pattern",
        nargs="?",
        default="",
        metavar="PATTERN",
        help="part of a name, or one with wildcards",
    )

    check = add(
        "check-backend",
        _check_backend,
        "compare a back end's kernels with the CPU's",
        "Shapes, strides and dtypes are random. It exits with 1 if any kernel fails.",
    )
    check.add_argument("path", type=Path, metavar="PATH", help="the back end's shared library")
    check.add_argument(
        "--samples", type=_positive(int), default=100, help="calls per overload (default 100)"
    )
    check.add_argument("--seed", type=int, default=0, help="that of the first call (default 0)")

    add("info", _info, "show versions, tiers and the binding", json=False)
    add("build", _build, "compile the binding ahead of time", json=False)
    return parser


def main() -> None:
    options = _make_parser().parse_args()
    if "program" in options:
        # Only a `--` before the program is ours.
        options.program = options.program[options.program[:1] == ["--"] :]
        if not options.program:
            options.parser.error("name a script, or a module with -m")
    try:
        options.command(options)
    except (RuntimeError, ImportError, OSError) as error:
        sys.exit(f"fatwood: error: {error}")
