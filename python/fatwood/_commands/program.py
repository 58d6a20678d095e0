"""The user's program: what kind it is, and running it as Python would."""

import os
import re
import runpy
import shutil
import signal
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Literal, NoReturn

Kind = Literal["script", "-m", "-c", "command"]

# Python ignores these, and a program that it starts would inherit that.
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class UsageError(Exception):
    """The command line is wrong. Nothing has been run or written."""


def _is_native(path: Path) -> bool:
    """Return whether a file is a compiled program, or a script for another interpreter."""
    if path.suffix == ".py" or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.readline(256)
    return start.startswith(b"\x7fELF") or (start.startswith(b"#!") and b"python" not in start)


@dataclass
class Program:
    kind: Kind
    words: list[str]  # The script, module, code or executable, and its arguments.

    @classmethod
    def find(cls, words: list[str], flag: Kind | None) -> "Program":
        """As with Python, a file in this directory comes before any command of its name."""
        if not words:
            raise UsageError("name a script, a module with -m, code with -c, or a command")
        if flag:
            return cls(flag, words)
        name, *arguments = words
        path = Path(name)
        if _is_native(path):
            return cls("command", [str(path.absolute()), *arguments])
        if name == "-" or (path / "__main__.py" if path.is_dir() else path).exists():
            return cls("script", words)
        if shutil.which(name):
            return cls("command", words)
        raise UsageError(f"there is no script {name!r}, and no such command")

    def command_line(self) -> list[str]:
        if self.kind == "command":
            return self.words
        return [sys.executable, "--" if self.kind == "script" else self.kind, *self.words]

    def split_python(self) -> tuple[list[str], list[str]] | None:
        """For `python -u x.py`, return the interpreter with its options, and the rest."""
        interpreter, rest = self.words[:1], self.words[1:]
        if self.kind != "command" or not re.fullmatch(r"python[\d.]*t?", Path(*interpreter).name):
            return None
        while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
            word = rest.pop(0)
            # Options may be joined, as in -um.
            if match := re.fullmatch(r"-([^-WXmc]*)([mc])(.*)", word, re.DOTALL):
                others, flag, value = match.groups()
                interpreter += [f"-{others}"] * bool(others)
                return interpreter, [f"-{flag}", "--", *[value] * bool(value), *rest]
            interpreter.append(word)
            if rest and re.fullmatch(r"-[^-WX]*[WX]|--check-hash-based-pycs", word):
                interpreter.append(rest.pop(0))
        return interpreter, rest

    def _import_folder(self) -> str:
        if self.kind == "script":
            return str(Path(self.words[0]).resolve().parent)
        return str(Path.cwd()) if self.kind == "-m" else ""

    def run_here(self) -> None:
        """Run a script, a module or code in this process."""
        name, *arguments = self.words
        sys.argv = ["-c", *arguments] if self.kind == "-c" else self.words
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = self._import_folder()
        if self.kind == "-m":
            runpy.run_module(name, run_name="__main__", alter_sys=True)
            return
        # runpy would change argv[0], and take __main__ away while the program's threads still run.
        main = sys.modules["__main__"] = ModuleType("__main__")
        if self.kind == "-c":
            code = compile(name, "<string>", "exec", dont_inherit=True)
        else:
            path = main.__file__ = str(Path(name).absolute())
            main.__loader__ = loader = SourceFileLoader("__main__", path)
            code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
        exec(code, vars(main))


def become(command: list[str]) -> NoReturn:
    """Replace this process, so that the program's signals and exit status are as usual."""
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise RuntimeError(f"cannot run {command[0]!r}: {error.strerror}") from error


def end_by_signal(number: int) -> None:
    """A shell stops a loop on Ctrl-C only if its child has died of the signal."""
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
