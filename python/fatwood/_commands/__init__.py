"""The `fatwood` command. Each subcommand imports what it needs, since PyTorch is slow to load."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fatwood._bench import FAMILIES
from fatwood._build import ensure_binding
from fatwood._commands.program import Program, UsageError, become
from fatwood._library import __version__, default_tier

Options = argparse.Namespace


def _check_autoload() -> None:
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        raise RuntimeError(
            "TORCH_DEVICE_BACKEND_AUTOLOAD stops PyTorch from loading fatwood; unset it."
        )
    default_tier()


def _find_program(options: Options) -> Program:
    _check_autoload()
    # Only a `--` before the program is ours.
    return Program.find(options.program[options.program[:1] == ["--"] :], options.flag)


def _run(options: Options) -> NoReturn:
    program = _find_program(options)
    os.environ["FATWOOD"] = "1"
    become(program.command_line())


def _report(options: Options) -> None:
    from fatwood._commands.check import report_check
    from fatwood._commands.output import Output
    from fatwood._commands.profile import report_profile
    from fatwood._commands.report import run_and_report

    started, program = time.monotonic(), _find_program(options)
    if python := program.split_python():
        # It may be another Python than ours, and have options of its own.
        own_words = sys.argv[1 : -len(options.program)]
        become([*python[0], "-m", "fatwood", *own_words, *python[1]])
    if program.kind == "command":
        raise UsageError(
            f"{options.name} watches one Python process, so it cannot take the command "
            f"{program.words[0]!r}. Use -m for a module, or let a launcher start fatwood, as in "
            f"`torchrun -m fatwood {options.name} train.py`"
        )
    if program.kind == "script" and not Path(program.words[0]).is_file():
        raise UsageError(f"the script {program.words[0]!r} is not a file")
    output = Output(options.name, options.output, options.json, program)
    os.environ["FATWOOD"] = "1"
    if options.name == "profile":
        run_and_report("profile", program, lambda: report_profile(output, started), options.skip)
    else:
        run_and_report("check", program, lambda: report_check(output, options.strict))


def _compare(options: Options) -> None:
    from fatwood._commands.compare import compare
    from fatwood._commands.output import Output

    program = _find_program(options)
    output = Output("compare", options.output, options.json, program)
    compare(program, output, options.rounds, options.warm_up)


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
    seeds = range(options.seed, options.seed + options.samples)
    sys.exit(
        not check_backend(
            options.path,
            seeds,
            options.timeout,
            lists_missing=options.missing,
            as_json=options.json,
        )
    )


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


def _add_program(parser: argparse.ArgumentParser, command: str) -> None:
    parser.usage = f"{parser.prog} [OPTIONS] (SCRIPT | -m MODULE | -c CODE | {command}) [ARGS ...]"
    flags = parser.add_mutually_exclusive_group()
    for flag, what in (("-m", "a module"), ("-c", "Python code")):
        flags.add_argument(flag, dest="flag", action="store_const", const=flag, help=f"run {what}")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="what to run, and its arguments")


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

    ends = "The report goes to stderr however the program ends, and the exit status is its own."
    run = add("run", _run, "run a program with fatwood enabled", json=False)
    compare = add(
        "compare",
        _compare,
        "run a program without and with fatwood, and show its time and peak memory",
        "The program runs three times by default: once to warm up, and once on each side.",
    )
    profile = add(
        "profile", _report, "run a program, and show each operator's calls, time and tier", ends
    )
    check = add(
        "check", _report, "run a program, and judge fatwood's results by stock's and float64", ends
    )
    for own in (run, compare, profile, check):
        _add_program(own, "COMMAND" if own in (run, compare) else "python ...")
    for own in (compare, profile, check):
        own.add_argument("-o", "--output", type=Path, metavar="FILE", help="write the report there")
    compare.add_argument(
        "--rounds", type=_positive(int), default=1, help="runs on each side; the fastest counts"
    )
    compare.add_argument(
        "--no-warm-up", dest="warm_up", action="store_false", help="leave out the untimed run"
    )
    profile.add_argument(
        "--skip",
        type=_positive(float),
        default=0,
        metavar="SECONDS",
        help="leave out so long after `import torch`; or call fatwood.reset_stats() in the program",
    )
    check.add_argument(
        "--strict", action="store_true", help="exit with 1 unless the verdict is a pass"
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
    check.add_argument(
        "--timeout", type=_positive(float), default=60, help="seconds for one call (default 60)"
    )
    check.add_argument("--missing", action="store_true", help="list the operators that it lacks")

    add("info", _info, "show versions, tiers and the binding", json=False)
    add("build", _build, "compile the binding ahead of time", json=False)
    return parser


def main() -> None:
    options = _make_parser().parse_args()
    try:
        options.command(options)
    except UsageError as error:
        options.parser.error(str(error))
    except (RuntimeError, ImportError, OSError) as error:
        sys.exit(f"fatwood: error: {error}")
