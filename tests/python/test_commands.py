"""The `fatwood` command."""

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
