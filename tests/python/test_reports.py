"""The commands that let a user see what fatwood does: profile, check, bench and ops."""

import json
import signal
import subprocess
import sys

import fatwood
import pytest
from helpers import python

TRAIN = """
import sys, torch, neighbour
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv1d(4, 8, 3), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, fused=True)
for _ in range(3):
    model(torch.randn(8, 4, 600)).square().mean().backward()
    optimizer.step()
(torch.rand(5, 70) * 3).bfloat16().exp()  # The line with the largest error.
torch.ones(3, dtype=torch.cfloat).tanh(), torch.ones(1).lgamma().view([1] * 17).neg()
torch.ones(999).double().erf(), torch.ones(1).var()
print(__name__, sys.argv, [x.flatten()[0].item() for x in model.state_dict().values()])
sys.exit(3)
"""
COMPILED = """
import torch
torch.manual_seed(0)
layers = torch.nn.Linear(40, 30), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.BatchNorm1d(30)
model = torch.compile(torch.nn.Sequential(*layers), backend="fatwood")
for _ in range(2):
    model(torch.randn(20, 40)).sin().sum().backward()
@torch.compile(backend="fatwood")
def update(x):
    x.copy_(x.exp().sin())
    return torch.linalg.det(x.float())
half = (torch.rand(9, 9) * 3).bfloat16()
update(half)
print(layers[0].weight.grad.sum().item(), layers[3].running_var[0].item(), half[0], torch.rand(1))
"""
REASONS = """
import fatwood, torch
from torch.utils.flop_counter import FlopCounterMode
x = torch.rand(20, 20)
x.cos()
fatwood.reset_stats()
sparse = x.to_sparse()
sparse * sparse, torch.empty(3, device="meta").tanh()
with torch.autocast("cpu"):
    x.softmax(0), x.bfloat16().prod()
with FlopCounterMode(display=False):
    x.sigmoid()
for rows in (1, 1, 20):
    x[:rows].relu()
with fatwood.enable(exclude="sqrt"):
    x.sqrt()
"""
LOOP = """
import signal, torch
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
x = torch.ones(9).exp()
print(flush=True)
while True:
    x.exp()
"""


def command(*arguments, **options):
    return python("-m", "fatwood", *arguments, check=False, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my dir")
    (folder / "train.py").write_text(TRAIN)
    (folder / "neighbour.py").touch()
    starts = [["run"], ["profile", "--json"], ["check", "--json"]]
    return {
        s[0]: command(*s, f"{folder.name}/train.py", "--json", "a b", cwd=folder.parent)
        for s in starts
    }


def report_of(run):
    return json.loads(run.stderr.splitlines()[-1])


def test_a_watched_program_computes_and_ends_as_usual(runs):
    assert "train.py', '--json', 'a b']" in runs["run"].stdout
    for run in runs.values():
        assert (run.returncode, run.stdout) == (3, runs["run"].stdout)
        assert run.stderr.count("degrees of freedom") == 1


def test_profile_says_who_ran_what_and_why(runs):
    report = report_of(runs["profile"])
    rows = {row["operator"].removeprefix("aten::"): row for row in report["operators"]}
    reasons = {
        "tanh": "dtype",
        "neg": "layout",
        "lgamma": "no kernel",
        "erf": "PyTorch is faster",
        "var.correction": "PyTorch warns",
    }
    assert {name: (rows[name]["tier"], rows[name]["reason"]) for name in reasons} == {
        name: ("torch", why) for name, why in reasons.items()
    }
    norm = rows["native_batch_norm_backward"]
    assert (norm["calls"], norm["reason"]) == (3, None)
    assert norm["tier"] != "torch"
    times = [row["seconds"] for row in report["operators"]]
    assert times == sorted(times, reverse=True)
    assert report["pool_peak_bytes"] >= 8 * 8 * 598 * 4


def test_profile_gives_true_reasons_from_the_latest_reset():
    report = report_of(command("profile", "--json", "-c", REASONS))
    rows = {
        (row["operator"].removeprefix("aten::"), row["reason"], row["calls"])
        for row in report["operators"]
    }
    names = ("cos", "mul.Tensor", "tanh", "prod", "sigmoid", "relu", "sqrt")
    assert {row for row in rows if row[0] in names and row[:2] != ("mul.Tensor", None)} == {
        ("mul.Tensor", "sparse tensor", 1),
        ("tanh", "meta tensor", 1),
        ("prod", None, 1),
        ("sigmoid", None, 1),
        ("relu", None, 3),
        ("sqrt", "not enabled", 1),
    }
    inside = sum(row["seconds"] for row in report["operators"])
    assert inside + report["outside_seconds"] == pytest.approx(report["wall_seconds"])


def test_profile_shows_shapes_and_can_skip_the_start():
    code = "import torch; x = torch.empty(4, 6); x.neg(), x.neg(), x[0].neg(), x.char() * 2"
    calls = report_of(command("profile", "--json", "-c", code))["costliest_calls"]
    assert {(row["operator"], row["shapes"], row["calls"]) for row in calls} >= {
        ("aten::neg", "float32[4, 6]", 2),
        ("aten::neg", "float32[6]", 1),
        ("aten::mul.Tensor", "int8[4, 6]", 1),
    }
    assert "No operator ran" in command("profile", "--skip", 1e99, "-c", code).stderr


def test_check_finds_the_worst_call_and_its_line(runs):
    rows = {row["operator"]: row for row in report_of(runs["check"])["operators"]}
    worst = rows["aten::exp"]["fatwood"]
    assert 1e-4 < worst["error"] <= rows["aten::exp"]["stock"]["error"] <= 2**-8
    assert worst["shapes"] == "bfloat16[5, 70]"
    assert worst["line"].endswith("train.py:9")
    for name in ("_fused_sgd_", "native_batch_norm"):
        assert rows[f"aten::{name}"]["calls"] == 3
        assert 0 < rows[f"aten::{name}"]["fatwood"]["error"] < 1e-4
    assert "aten::erf" not in rows


def test_compiled_graphs_are_profiled_and_checked(tmp_path):
    (tmp_path / "compiled.py").write_text(COMPILED)
    plain = command("run", "compiled.py", cwd=tmp_path)
    rows = {}
    for kind in ("profile", "check"):
        run = command(kind, "--json", "compiled.py", cwd=tmp_path)
        assert (run.returncode, run.stdout) == (0, plain.stdout)
        assert "meta tensor" not in run.stderr
        rows[kind] = {row["operator"]: row for row in report_of(run)["operators"]}
    fused = next(row for name, row in rows["profile"].items() if name.startswith("graph::exp+sin"))
    assert fused["calls"] == 1
    assert fused["tier"] != "torch"
    assert rows["profile"]["aten::_linalg_det"]["reason"] == "no kernel"
    # These run only in graphs, and on fake tensors while those are traced.
    assert rows["profile"]["aten::_linalg_det"]["calls"] == 1
    assert not {"aten::gelu", "aten::exp", "aten::addmm"} & set(rows["profile"])
    for name in ("graph::forward 1", "graph::backward 2"):
        assert rows["check"][name]["calls"] == 2
        assert 0 < rows["check"][name]["fatwood"]["error"] < 1e-5
    halves = rows["check"]["graph::forward 3"]
    assert halves["fatwood"]["error"] == pytest.approx(halves["stock"]["error"], rel=0.1)
    assert halves["fatwood"]["error"] > 1e-3
    assert halves["fatwood"]["line"].endswith("compiled.py:8")


@pytest.mark.parametrize(
    ("name", "number"), [("check", signal.SIGINT), ("profile", signal.SIGTERM)]
)
def test_an_interrupted_program_is_reported_on(tmp_path, name, number):
    script = tmp_path / "lo\x1b[0mop.py"
    script.write_text(LOOP)
    with subprocess.Popen(
        [sys.executable, "-m", "fatwood", name, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        run.stdout.readline()
        run.send_signal(number)
        report = run.communicate(timeout=60)[1].partition(f"fatwood {name}\n")[2]
    assert run.returncode == -number
    assert "aten::exp" in report
    assert "\x1b" not in report


@pytest.mark.parametrize("name", ["profile", "check"])
def test_a_failing_program_is_reported_on(tmp_path, name):
    (tmp_path / "fails.py").write_text("raise RuntimeError('my own')")
    for target in (["fails.py"], ["-m", "fails"]):
        run = command(name, *target, cwd=tmp_path)
        assert run.returncode == 1
        assert run.stderr.count("File ") == 1
        assert f"RuntimeError: my own\n\nfatwood {name}\n" in run.stderr
    assert "no script 'absent.py'" in command(name, "absent.py").stderr


def test_bench_measures_and_draws(tmp_path):
    plot = tmp_path / "plot.png"
    run = command(
        "bench", "calls", "small", "--only", "sigmoid", "--rounds", 1, "--json", "--plot", plot
    )
    cases = json.loads(run.stdout)["families"]["calls"]["cases"]
    assert [case["case"] for case in cases] == ["sigmoid", "sigmoid_backward"]
    assert all(case["tier"] != "torch" and case["speedup"] > 0 for case in cases)
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "is not one of calls" in command("bench", "cals").stderr
    assert "no directory" in command("bench", "--plot", tmp_path / "a" / "b.png").stderr


def test_ops_lists_what_matches():
    listed = json.loads(command("ops", "--json").stdout)["operators"]
    assert sorted(name for row in listed for name in row["overloads"]) == sorted(
        fatwood.operators()
    )
    [row] = json.loads(command("ops", "aten::addc?iv", "--json").stdout)["operators"]
    assert (row["operator"], row["tiers"][-1]) == ("addcdiv", "portable")
    assert "float32" in row["dtypes"]
    assert "int32" not in row["dtypes"]
    assert "_foreach_lerp_.List" in command("ops", "LERP").stdout
    assert "no operator matches" in command("ops", "zzz").stderr
