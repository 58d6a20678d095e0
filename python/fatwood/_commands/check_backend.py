"""`fatwood check-backend`. The calls are made in a child, since a kernel may crash or hang."""

import json
import multiprocessing
import signal
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from textwrap import fill

from tabulate import tabulate
from tqdm import tqdm

COPIES = "copies"


@dataclass
class Row:
    name: str
    passed: int = 0
    failed: int = 0
    declined: int = 0
    first_failure: str | None = None

    def fail(self, message: str) -> None:
        self.failed += 1
        self.first_failure = self.first_failure or message

    @property
    def verdict(self) -> str:
        if self.failed:
            return "FAIL"
        return "pass" if self.passed else "declined" if self.declined else "not checked"


@dataclass
class Attempt:
    row: Row  # So far.
    call: str


@dataclass
class BackEnd:
    name: str
    present: list[str]
    missing: list[str]
    gaps: list[str]  # The same, with an operator's name for all of its overloads.


def _serve(parent: Connection, path: Path, seeds: range, done: set[str]) -> None:
    try:
        from fatwood._commands.backend_calls import check_kernels

        check_kernels(path, seeds, done, parent.send)
    except (RuntimeError, ImportError, OSError) as error:
        parent.send(error)
    else:
        parent.send(None)


def _listen(
    path: Path, seeds: range, done: set[str], timeout: float
) -> Generator[BackEnd | Row, None, None]:
    """Yield what one child finds. If it dies or hangs in a call, that call's row is the last."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(theirs, path, seeds, done))
    child.start()
    theirs.close()
    last: Attempt | None = None
    fault = f"It did not finish in {timeout:g} s."
    try:
        # The first message may wait for the binding to be compiled.
        while ours.poll(timeout if last else None):
            match ours.recv():
                case None:
                    return
                case Exception() as error:
                    raise error
                case Attempt() as attempt:
                    last = attempt
                case found:
                    last = None
                    yield found
    except EOFError:
        child.join()
        code = child.exitcode or 0
        fault = f"It crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}."
    finally:
        child.kill()
        child.join()
    if not last:
        raise RuntimeError(f"the back end failed outside any call. {fault}")
    last.row.first_failure = None
    last.row.fail(f"{last.call}\n{fault}")
    yield last.row


def _check(path: Path, seeds: range, timeout: float) -> tuple[BackEnd, list[Row]]:
    rows: list[Row] = []
    with tqdm(leave=False, disable=None) as progress:
        while True:
            with closing(_listen(path, seeds, {row.name for row in rows}, timeout)) as findings:
                for found in findings:
                    if isinstance(found, BackEnd):
                        back_end, progress.total = found, 1 + len(found.present)
                        continue
                    rows.append(found)
                    progress.update()
                    # Without copies no result can be read.
                    if rows[0].failed:
                        return back_end, rows
            if len(rows) > len(back_end.present):
                return back_end, rows


def _print_report(back_end: BackEnd, rows: list[Row], lists_missing: bool) -> None:
    table = [(row.name, row.verdict, row.passed, row.failed, row.declined) for row in rows]
    print(tabulate(table, ["", "verdict", "passed", "failed", "declined"]))
    for row in rows:
        if row.failed:
            print(f"\n{row.name} fails with {row.first_failure}")
    if lists_missing:
        gaps = ", ".join(back_end.gaps) or "none"
        print("\n" + fill(f"Missing, and so left to the CPU: {gaps}", 100))
    failed = sum(row.failed > 0 for row in rows)
    passed = sum(row.verdict == "pass" for row in rows)
    missing = len(back_end.missing)
    print(f"\n{back_end.name}: {passed} pass, {failed} fail, {missing} overloads are missing")


def check_backend(
    path: Path, seeds: range, timeout: float, *, lists_missing: bool, as_json: bool
) -> bool:
    """Print what passes and what fails. Return whether nothing fails."""
    back_end, rows = _check(path, seeds, timeout)
    if as_json:
        checked = [asdict(row) | {"verdict": row.verdict} for row in rows]
        print(
            json.dumps({"backend": back_end.name, "checked": checked, "missing": back_end.missing})
        )
    else:
        _print_report(back_end, rows, lists_missing)
    return not any(row.failed for row in rows)
