"""Where the report on a program goes."""

import json
import os
from pathlib import Path
from typing import Any

from fatwood._commands.program import Program, UsageError

Report = dict[str, Any]


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _is_named_by(word: str, path: Path) -> bool:
    try:
        return path.is_file() and path.samefile(word)
    except OSError:
        return False


def _open(path: Path, program: Program) -> int:
    words = [*program.words, *(word.partition("=")[2] for word in program.words)]
    if any(_is_named_by(word, path) for word in words):
        raise UsageError(f"-o would overwrite {str(path)!r}, which is the program's")
    # This covers the modules that it imports, and `-o script.py argument`.
    if Path(os.path.realpath(path)).suffix == ".py":
        raise UsageError(f"-o takes the report's file, but {str(path)!r} is Python source")
    try:
        # Appending keeps /dev/stdout in order with the program's own output.
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise UsageError(f"-o cannot write {str(path)!r}: {error.strerror}") from error


def _is_own_file(descriptor: int) -> bool:
    """Return whether it is a regular file to which neither stdout nor stderr goes."""
    path = Path(f"/dev/fd/{descriptor}")
    return path.is_file() and not any(_is_named_by(f"/dev/fd/{n}", path) for n in (1, 2))


class Output:
    """It is opened before the program runs, which may change its directory or close stderr.

    An old file keeps its text until there is a report to replace it.
    """

    def __init__(self, command: str, path: Path | None, as_json: bool, program: Program) -> None:
        self._command, self._as_json = command, as_json
        self._file = _open(path, program) if path else None
        self._replaces = self._file is not None and _is_own_file(self._file)
        self._stderr = os.fdopen(os.dup(2), "w", errors="backslashreplace")

    def say(self, text: str) -> None:
        print(text, file=self._stderr, flush=True)

    def write(self, report: Report, text: str, summary: str = "") -> bool:
        """Return whether it went where it should. Of a file, stderr gets only the summary."""
        text = json.dumps(report) if self._as_json else f"fatwood {self._command}\n\n{text}"
        if self._file is not None:
            try:
                if self._replaces:
                    os.ftruncate(self._file, 0)
                with os.fdopen(
                    self._file, "w", encoding="utf-8", errors="backslashreplace"
                ) as file:
                    print(text, file=file)
            except OSError as error:
                self.say(f"fatwood: error: -o cannot write the report: {error.strerror}")
            else:
                if summary:
                    self.say(summary)
                return True
        self.say(text if self._as_json else f"\n{text}")
        return self._file is None
