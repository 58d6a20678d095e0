"""The `fatwood` command, and the cache of compiled bindings."""

import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fatwood
import pytest
import torch
from fatwood._build import ensure_binding
from helpers import python

SCRIPT = """
import sys, torch, fatwood, neighbour
torch.rand(3).sigmoid()
print(__name__, sys.argv[1:], list(fatwood.stats()))
sys.exit(3)
"""


def command(*arguments, **options):
    return python("-m", "fatwood", *arguments, **options)


@pytest.mark.parametrize("target", [["my dir/train.py"], ["-m", "train"]])
def test_run_passes_on_arguments_and_status(tmp_path, target):
    folder = tmp_path / "my dir"
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    (folder / "neighbour.py").touch()
    arguments = ["--help", "-m", "a b", "--", "$HOME"]
    run = command(
        "run", *target, *arguments, cwd=folder if "-m" in target else tmp_path, check=False
    )
    assert (run.returncode, run.stdout) == (3, f"__main__ {arguments} ['aten::sigmoid']\n")


def test_run_needs_a_program_that_exists():
    assert "name a script" in command("run", check=False).stderr
    run = command("run", "missing.py", check=False)
    assert run.returncode == 2
    assert "missing.py" in run.stderr


def test_info_from_the_installed_command():
    text = subprocess.check_output([Path(sys.executable).parent / "fatwood", "info"], text=True)
    for fact in (fatwood.__version__, torch.__version__, "portable", str(ensure_binding())):
        assert fact in text


@pytest.fixture
def sandbox(tmp_path):
    """Return an environment with an empty cache, and a compiler that runs a shell command."""

    def with_compiler(shell):
        compiler = tmp_path / "compiler"
        compiler.write_text(f"#!/bin/sh\nfor output; do :; done\n{shell}\n")
        compiler.chmod(0o755)
        return {"FATWOOD_CACHE_DIR": tmp_path / "the cache", "CXX": compiler}

    return with_compiler


COPY = f'cp {shlex.quote(str(ensure_binding()))} "$output"'


def test_two_processes_at_once_compile_once(tmp_path):
    program = "import torch, fatwood; torch.ones(3).sigmoid(); assert fatwood.stats()"
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda _: python(
                "-c", program, env={"FATWOOD_CACHE_DIR": tmp_path / "a b", "FATWOOD": 1}
            ),
            range(2),
        )
    lines = "".join(run.stderr for run in runs).splitlines()
    assert len(lines) == 1
    assert "compiling the binding" in lines[0]


def test_a_killed_build_and_a_spoilt_binding_are_redone(sandbox):
    # While linking, when there is no other compiler to be left an orphan.
    kill = 'echo half > "$output"; [ "$1" != -shared ] || kill -9 $PPID'
    killed = command("build", env=sandbox(kill), check=False)
    assert killed.returncode == -signal.SIGKILL
    binding = Path(command("build", env=sandbox(COPY)).stdout.strip())
    assert sorted(path.name for path in binding.parent.iterdir() if path.name != "lock") == [
        binding.name
    ]
    os.truncate(binding, 1000)
    assert "compiling" in command("build", env=sandbox(COPY)).stderr
    assert command("build", env=sandbox("false")).stderr == ""
    assert binding.read_bytes() == ensure_binding().read_bytes()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"CXX": "", "PATH": ""}, "apt install g++"),
        ({"CXX": "no-such-compiler"}, "'no-such-compiler'"),
        ({}, "it went wrong"),
        ({"FATWOOD_CACHE_DIR": "/dev/null/cache"}, "Set FATWOOD_CACHE_DIR"),
    ],
)
def test_a_build_that_cannot_work_says_why(sandbox, change, advice):
    run = command("build", env=sandbox("echo it went wrong >&2; false") | change, check=False)
    assert run.returncode == 1
    assert advice in run.stderr
    assert "Traceback" not in run.stderr


def test_the_list_of_operators_is_up_to_date():
    root = Path(__file__).parents[2]
    listed = python(root / "tools" / "list_operators.py", env={"PYTHONIOENCODING": "utf-8"}).stdout
    assert listed == (root / "docs" / "operators.md").read_text(encoding="utf-8"), "run `make docs`"
