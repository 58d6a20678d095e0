"""Running a program in a process of its own."""

import os
import subprocess
import sys
import textwrap


def python(*arguments, **env):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=300, check=False
    )


def program(text, *arguments, **env):
    start = "import sys, warnings, pytest, torch, fatwood\n"
    return python("-c", start + textwrap.dedent(text), *arguments, **env)


def succeed(*arguments, **env):
    run = program(*arguments, **env)
    assert run.returncode == 0, run.stderr
