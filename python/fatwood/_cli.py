"""The `fatwood` command."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from fatwood._build import cached_binding, ensure_binding
from fatwood._library import HEADERS, __version__, default_tier, operators, tiers


def _run(options: argparse.Namespace) -> NoReturn:
    """Become Python itself, so that the program's argv, path, signals and status are as usual."""
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        raise RuntimeError(
            "TORCH_DEVICE_BACKEND_AUTOLOAD stops PyTorch from loading fatwood; unset it."
        )
    default_tier()
    command = [sys.executable, "-m" if options.module else "--", *options.program]
    os.execve(sys.executable, command, {**os.environ, "FATWOOD": "1"})


def _info(_: argparse.Namespace) -> None:
    import torch

    print(f"fatwood: {__version__}")
    print(f"PyTorch: {torch.__version__}")
    print(f"threads: {torch.get_num_threads()}")
    print(f"tier: {default_tier()} (available: {', '.join(reversed(tiers().values()))})")
    print(f"operators: {len(operators())} overloads")
    print(f"headers: {HEADERS}")
    print(f"binding: {cached_binding() or 'not built yet; `fatwood build` does it now'}")


def _build(_: argparse.Namespace) -> None:
    print(ensure_binding())


def _check_backend(options: argparse.Namespace) -> NoReturn:
    from fatwood._check_backend import check_backend

    # Calls that the back end declines are counted, and are no error.
    os.environ.pop("FATWOOD_FALLBACK", None)
    sys.exit(not check_backend(options.path, options.samples, options.seed, options.json))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fatwood", description="Run PyTorch programs on fatwood's CPU kernels."
    )
    parser.add_argument("--version", action="version", version=f"fatwood {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a Python program with fatwood enabled",
        usage="fatwood run [-h] (SCRIPT | -m MODULE) [ARGS ...]",
    )
    run.add_argument("-m", dest="module", action="store_true", help="run a module, not a script")
    run.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script or module, and its arguments"
    )
    run.set_defaults(command=_run)
    commands.add_parser("info", help="show versions, tiers and the binding").set_defaults(
        command=_info
    )
    commands.add_parser("build", help="compile the binding ahead of time").set_defaults(
        command=_build
    )

    check = commands.add_parser(
        "check-backend",
        help="compare a back end's kernels with the CPU's",
        description="Run a back end's kernels and the CPU's on random shapes, strides and dtypes. "
        "Exits with 1 if any fails.",
    )
    check.add_argument("path", type=Path, metavar="PATH", help="the back end's shared library")
    check.add_argument("--samples", type=int, default=100, help="calls per overload (default 100)")
    check.add_argument("--seed", type=int, default=0, help="that of the first call (default 0)")
    check.add_argument("--json", action="store_true", help="print JSON, not a table")
    check.set_defaults(command=_check_backend)

    options = parser.parse_args()
    if options.command is _check_backend and options.samples < 1:
        check.error("--samples must be at least 1")
    if options.command is _run:
        # Only a `--` before the program is ours.
        options.program = options.program[options.program[:1] == ["--"] :]
        if not options.program:
            run.error("name a script, or a module with -m")
    return options


def main() -> None:
    options = _parse()
    try:
        options.command(options)
    except (RuntimeError, ImportError) as error:
        sys.exit(f"fatwood: error: {error}")
