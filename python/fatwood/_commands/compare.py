"""`fatwood compare`: a program's time and peak memory, without and with fatwood.

This process never imports PyTorch. Linux would count its memory in each child's peak.
"""

import os
import resource
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from _fatwood_autoload import COMPARE_LOG
from tabulate import tabulate

from fatwood._commands.output import Output, Report
from fatwood._commands.program import IGNORED_BY_PYTHON, Program, end_by_signal
from fatwood._commands.stdin import RepeatedInput

_SIDES = {"stock": "without fatwood", "fatwood": "with fatwood"}
# A key in the report, its label, its unit, and whether a change is shown as a speed-up.
_ROWS = (
    ("wall_seconds", "wall time, s", 1, True),
    ("after_import_seconds", "of that, after import torch", 1, True),
    ("cpu_seconds", "CPU time, s", 1, False),
    ("peak_bytes", "peak memory, MiB", 2**20, False),
)
# What the runs without fatwood may log.
_NOTES = {
    "enabled": "The program calls fatwood.enable(). That did nothing in the runs without fatwood.",
    "ran": "The program uses fatwood's compiler, device or own operators. Those ran on both sides.",
}


@dataclass
class _Run:
    figures: dict[str, float]
    events: dict[str, float]  # When each was first logged.


class _Stopped(Exception):
    def __init__(self, status: int, is_ours: bool) -> None:
        self.status = status  # Negative for a signal.
        self.is_ours = is_ours  # This process got that signal.


class _Runner:
    def __init__(self) -> None:
        ends = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        self._awaited = {n for n in ends if signal.getsignal(n) != signal.SIG_IGN}
        self._awaited.add(signal.SIGCHLD)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)

    def _wait(self, child: int) -> resource.struct_rusage:
        """On a signal, the program gets as long as it takes to end."""
        received = 0
        while True:
            info = signal.sigwaitinfo(self._awaited)
            if info.si_signo != signal.SIGCHLD:
                received = info.si_signo
                # The terminal sends its own to the child too.
                if info.si_pid:
                    os.kill(child, received)
            ended, status, usage = os.wait4(child, os.WNOHANG)
            if ended and (received or status):
                raise _Stopped(-received or os.waitstatus_to_exitcode(status), bool(received))
            if ended:
                return usage

    def run(self, command: list[str], side: str, stdin: int | None) -> _Run:
        with tempfile.NamedTemporaryFile(prefix="fatwood-compare-") as log:
            settings = {
                "FATWOOD": "1" if side == "fatwood" else "0",
                COMPARE_LOG: f"{side}:{log.name}",
            }
            start = time.monotonic()
            child = os.posix_spawnp(
                command[0],
                command,
                os.environ | settings,
                file_actions=[] if stdin is None else [(os.POSIX_SPAWN_DUP2, stdin, 0)],
                setsigmask=self._usual_mask,
                setsigdef=IGNORED_BY_PYTHON,
            )
            usage = self._wait(child)
            end = time.monotonic()
            lines = [line.split() for line in Path(log.name).read_text().splitlines()]
        events = {event: float(when) for event, when in reversed(lines)}
        figures = {
            "wall_seconds": end - start,
            "after_import_seconds": end - events.get("imported", start),
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_bytes": usage.ru_maxrss * 1024,
        }
        return _Run(figures, events)


def _schedule(rounds: int, warms_up: bool) -> list[tuple[str, bool]]:
    """Return each run's side, and whether it counts. The sides take turns to go first."""
    sides = list(_SIDES)
    timed = [(side, True) for n in range(rounds) for side in (sides[::-1] if n % 2 else sides)]
    # It fills the caches of files, downloads and bytecode, and builds the binding.
    return [("fatwood", False)] * warms_up + timed


def _summarise(runs: dict[str, list[_Run]]) -> Report:
    report: Report = {}
    for side, own in runs.items():
        figures = [run.figures for run in own]
        report[side] = {**min(figures, key=lambda run: run["wall_seconds"]), "runs": figures}
    report["speedup"] = report["stock"]["wall_seconds"] / report["fatwood"]["wall_seconds"]
    seen = {event for run in runs["stock"] for event in run.events}
    report["notes"] = [note for event, note in _NOTES.items() if event in seen]
    return report


def _show(report: Report) -> str:
    stock, ours = report["stock"], report["fatwood"]
    cells = []
    for key, label, unit, is_speed in _ROWS:
        ratio = ours[key] / stock[key]
        change = f"{1 / ratio:.2f}x as fast" if is_speed else f"{ratio - 1:+.0%}"
        cells.append((label, stock[key] / unit, ours[key] / unit, change))
    lines = [tabulate(cells, ("", *_SIDES.values(), ""), floatfmt=".2f"), ""]
    if len(ours["runs"]) == 1:
        lines.append("Each side was timed once. --rounds shows how much the times vary.")
    else:
        slowest = [max(run["wall_seconds"] for run in side["runs"]) for side in (stock, ours)]
        lines.append(
            f"These are the fastest of {len(ours['runs'])} runs. The slowest took "
            f"{slowest[0]:.2f} s without fatwood, and {slowest[1]:.2f} s with it."
        )
    return "\n".join(lines + report["notes"])


def compare(program: Program, output: Output, rounds: int, warms_up: bool) -> None:
    runner, stdin = _Runner(), RepeatedInput()
    runs: dict[str, list[_Run]] = {side: [] for side in _SIDES}
    schedule = _schedule(rounds, warms_up)
    step = "building the binding"
    try:
        if not warms_up:
            python = (program.split_python() or [[sys.executable]])[0]
            runner.run([*python, "-c", "import torch"], "fatwood", None)
        for number, (side, counts) in enumerate(schedule, 1):
            step = f"run {number} of {len(schedule)}, {_SIDES[side]}"
            output.say(f"fatwood compare: {step}{'' if counts else ', to warm up'}")
            with stdin.for_a_run() as descriptor:
                run = runner.run(program.command_line(), side, descriptor)
            if side == "fatwood" and "enabled" not in run.events:
                raise RuntimeError(
                    "fatwood was never enabled, so there is nothing to compare. The program must "
                    "import PyTorch, in a Python in which fatwood is installed and loads."
                )
            runs[side] += [run] * counts
    except _Stopped as stop:
        how = f"status {stop.status}" if stop.status > 0 else signal.strsignal(-stop.status)
        output.say(f"fatwood compare: {step}, ended early ({how}). There is no comparison.")
        if stop.is_ours:
            end_by_signal(-stop.status)
        sys.exit(stop.status if stop.status > 0 else 128 - stop.status)
    report = _summarise(runs)
    sys.exit(not output.write(report, _show(report)))
