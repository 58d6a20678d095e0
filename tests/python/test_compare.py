"""`fatwood compare`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import python

# It tells `compare` what importing PyTorch would, in far less time.
QUICK = """
import os, sys, _fatwood_autoload
_fatwood_autoload.log_for_compare("enabled")
side = os.environ["FATWOOD"]
"""
ENABLES = """
import fatwood, torch
with fatwood.enable():
    torch.ones(9).exp()
    print("aten::exp" in fatwood.stats(), fatwood.memory_stats()["peak"] > 0)
torch.ops.fatwood.swiglu(torch.ones(8))
"""
COMMAND = [sys.executable, "-m", "fatwood", "compare"]


def compare(*arguments, **options):
    return python(*COMMAND[1:], *arguments, check=False, **options)


def test_one_side_is_stock_whatever_the_program_and_the_environment_ask():
    run = compare("--json", "--no-warm-up", "-c", ENABLES, env={"FATWOOD": "1"})
    assert (run.returncode, run.stdout.split()[::2]) == (0, ["False", "True"]), run.stderr
    assert run.stdout.startswith("False False")
    report = json.loads(run.stderr.splitlines()[-1])
    assert ["enable()" in note for note in report["notes"]] == [True, False]
    for side in (report["stock"], report["fatwood"]):
        assert 0 < side["after_import_seconds"] < side["wall_seconds"]


def test_each_run_has_its_own_peak_which_covers_child_processes(tmp_path):
    child = "b'x' * (200 << 20)"
    code = (
        f'{QUICK}side == \'0\' and os.system(f"{{sys.executable}} -c \\"{child}\\"")\nprint(side)'
    )
    run = compare("--json", "--rounds", 2, "-o", tmp_path / "report", sys.executable, "-c", code)
    assert run.stdout.split() == ["1", "0", "1", "1", "0"]
    report = json.loads((tmp_path / "report").read_text())
    assert [len(report[side]["runs"]) for side in ("stock", "fatwood")] == [2, 2]
    assert report["fatwood"]["peak_bytes"] < 100 << 20 < 200 << 20 < report["stock"]["peak_bytes"]
    assert report["speedup"] == report["stock"]["wall_seconds"] / report["fatwood"]["wall_seconds"]


def test_every_run_gets_the_same_input(tmp_path):
    text = "first\n" + "more\n" * 99_999
    (tmp_path / "input").write_text(text)
    with (tmp_path / "input").open() as file:
        for source in ({"stdin": file}, {"input": text}):
            run = compare("-c", f"{QUICK}print(input(), len(sys.stdin.read()))", **source)
            assert run.stdout == f"first {len(text) - 6}\n" * 3
    assert "peak memory, MiB" in run.stderr
    reader, never_closed = os.pipe()
    os.write(never_closed, b"line\n")
    assert compare("-c", f"{QUICK}print(input())", stdin=reader).stdout == "line\n" * 3
    os.close(reader), os.close(never_closed)


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        (f"{QUICK}sys.exit(5 * (side == '0'))", 5, "run 2 of 3, without fatwood, ended early"),
        (f"{QUICK}os.kill(os.getpid(), 9)", 137, "run 1 of 3, with fatwood, ended early (Killed)"),
        ("pass", 1, "fatwood was never enabled"),
    ],
)
def test_a_failed_run_ends_it_and_leaves_the_old_report(tmp_path, code, status, message):
    (tmp_path / "report").write_text("old")
    run = compare("-o", tmp_path / "report", "-c", code)
    assert (run.returncode, (tmp_path / "report").read_text()) == (status, "old")
    assert message in run.stderr.splitlines()[-1]


def test_a_signal_reaches_the_program_and_ends_it_all():
    code = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("cleaned up")))
print(flush=True)
time.sleep(60)
"""
    with subprocess.Popen([*COMMAND, "-c", code], stdout=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        run.terminate()
        assert run.stdout.read() == "cleaned up\n"
    assert run.returncode == -signal.SIGTERM
