"""`fatwood profile` and `fatwood check`: running a program, and reporting on it however it ends."""

import atexit
import ctypes
import os
import signal
import sys
from collections.abc import Callable

from fatwood import _binding
from fatwood._commands.program import Program, end_by_signal

_OUR_FRAMES = (__name__, Program.__module__, "runpy")


def _fail_at_exit() -> None:
    """Make the exit status 1. os._exit() would lose what the program's open files still hold."""
    libc = ctypes.CDLL(None)
    # C runs these in reverse, after Python has finished.
    libc.__cxa_atexit(libc._exit, ctypes.c_void_p(1), None)
    libc.__cxa_atexit(libc.fflush, None, None)


def run_and_report(
    kind: str, program: Program, report: Callable[[], bool], skip: float = 0
) -> None:
    """Run the program in this process. PyTorch enables fatwood when the program imports it.

    If the report returns False, a program that has succeeded exits with 1.
    """
    succeeded = False

    def report_once() -> None:
        # A forked child is not watched.
        if _binding.watch(None) and not report() and succeeded:
            _fail_at_exit()

    def report_and_end(number: int, _: object) -> None:
        report_once()
        end_by_signal(number)

    _binding.watch(kind, skip)
    os.register_at_fork(after_in_child=lambda: _binding.watch(None))
    atexit.register(report_once)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, report_and_end)
    try:
        program.run_here()
        succeeded = True
    except SystemExit as end:
        succeeded = end.code in (None, 0)
        raise
    except Exception as error:
        # Python's own report, without the frames that started the program.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in _OUR_FRAMES:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
