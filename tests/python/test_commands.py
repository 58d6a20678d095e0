"""The `fatwood` command."""

import os
import subprocess
import sys
from pathlib import Path

import fatwood
import pytest
import torch
from fatwood._build import ensure_binding
from helpers import python

SCRIPT = """
import sys, torch, fatwood, neighbour
torch.empty(3).sigmoid()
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


WHERE = """
import os, sys
print(__name__, sys.argv, repr(sys.path[0]), os.environ["FATWOOD"])
print(sys.flags.optimize, sys.warnoptions)
"""


@pytest.mark.parametrize("name", ["run", "profile", "check"])
@pytest.mark.parametrize(
    "words",
    [
        ["-c", WHERE],
        ["python", "where.py"],
        ["python", "-O", "-W", "error", "-Wdefault", "-c", WHERE],
        [sys.executable, "-uOmwhere"],
        ["python", "-I", "--", "where.py"],
    ],
)
def test_a_program_starts_as_under_python(tmp_path, name, words):
    (tmp_path / "where.py").write_text(WHERE)
    (tmp_path / "python").mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": {"PATH": path, "FATWOOD": "1"}}
    arguments = ["-o", "--json", "--"]
    usual = python(*words[words[0] != "-c" :], *arguments, **options).stdout
    del options["env"]["FATWOOD"]
    run = command(name, *words, *arguments, **options)
    assert run.stdout == usual
    assert (f"fatwood {name}\n" in run.stderr) == (name != "run")


def test_run_takes_any_command(tmp_path):
    launcher = tmp_path / "launch"
    launcher.write_text('#!/bin/sh\nyes | head -1; echo "$FATWOOD $1"; exit 4')
    assert "Permission denied" in command("run", launcher, check=False).stderr
    launcher.chmod(0o755)
    for words in (["launch"], ["sh", "launch"]):
        run = command("run", *words, "a b", cwd=tmp_path, check=False)
        assert (run.returncode, run.stdout, run.stderr) == (4, "y\n1 a b\n", "")
    run = command("profile", "launch", cwd=tmp_path, check=False)
    assert (run.returncode, run.stdout) == (2, "")
    assert "watches one Python process" in run.stderr


def test_run_keeps_python_scripts_for_its_own_python(tmp_path):
    (tmp_path / "app").mkdir()
    for name in ("sh", "app/__main__.py"):
        (tmp_path / name).write_text("#!/no/python\nprint(1 + 1)")
        (tmp_path / name).chmod(0o755)
    for name in ("sh", "app", "-"):
        assert command("run", name, cwd=tmp_path, input="print(2)").stdout == "2\n"


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("profile", ["no/report", "job"], "No such file or directory"),
        ("check", [".", "job"], "Is a directory"),
        ("compare", ["link", "job"], "would overwrite 'link'"),
        ("profile", ["job", sys.executable, "job"], "would overwrite 'job'"),
        ("check", ["data", "job", "--data=./data"], "would overwrite 'data'"),
        ("check", ["module.py", "-m", "module"], "is Python source"),
        ("profile", ["data", "absent"], "no script 'absent'"),
    ],
)
def test_a_bad_output_is_refused_before_the_program_runs(tmp_path, name, words, message):
    files = [tmp_path / each for each in ("job", "data", "module.py")]
    for file in files:
        file.write_text("print('ran')")
    (tmp_path / "link").hardlink_to(files[0])
    run = command(name, "-o", *words, cwd=tmp_path, check=False)
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr
    assert {file.read_text() for file in files} == {"print('ran')"}


def test_a_report_goes_to_its_file_or_else_to_stderr(tmp_path):
    (tmp_path / "report").write_text("old " * 99)
    run = command("profile", "-o", "report", "-c", "import os; os.chdir('/')", cwd=tmp_path)
    text = (tmp_path / "report").read_text()
    assert (run.stderr, text.startswith("fatwood profile\n"), "old" in text) == ("", True, False)
    run = command("profile", "-o", "/dev/full", "-c", "pass", check=False)
    assert run.returncode == 1
    assert f"No space left on device\n\n{text}" in run.stderr


def test_a_report_to_stdout_follows_what_the_program_wrote_there(tmp_path):
    words = ["profile", "-o", "/dev/stdout", "-c", "print('own', flush=True)"]
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-m", "fatwood", *words], stdout=log, check=True)
    assert (tmp_path / "log").read_text().startswith("own\nfatwood profile\n")


def test_run_needs_a_program_that_exists():
    assert "name a script" in command("run", check=False).stderr
    run = command("run", "missing.py", check=False)
    assert run.returncode == 2
    assert "missing.py" in run.stderr


def test_info_from_the_installed_command():
    text = subprocess.check_output([Path(sys.executable).parent / "fatwood", "info"], text=True)
    for fact in (fatwood.__version__, torch.__version__, "portable", str(ensure_binding())):
        assert fact in text


def test_the_list_of_operators_is_up_to_date():
    root = Path(__file__).parents[2]
    listed = python(root / "tools" / "list_operators.py", env={"PYTHONIOENCODING": "utf-8"}).stdout
    assert listed == (root / "docs" / "operators.md").read_text(encoding="utf-8"), "run `make docs`"
