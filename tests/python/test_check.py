"""The verdict of `fatwood check`: no alarm where terms cancel, and one for a wrong kernel."""

import json
import subprocess

import pytest
from fatwood._library import HEADERS, LIBRARY
from helpers import python

# Each result is all rounding error, so that it is of no use as a scale.
CANCELLING = """
import torch, torch.nn.functional as F
torch.manual_seed(0)
x = torch.randn(16, 8, 500)
x -= x.mean((0, 2), keepdim=True)
def norm(x, weight):
    return F.batch_norm(x, torch.zeros(8), torch.ones(8), weight, weight, training=True)
def cancel(x, weight):
    product = x.transpose(0, 1).flatten(1) @ torch.ones(8000, 2)
    return x.sum(), x.mean((0, 2)), product, norm(x, weight)
for function in (cancel, torch.compile(cancel, backend="fatwood")):
    leaves = x.clone().requires_grad_(), torch.ones(8, requires_grad=True)
    function(*leaves)[-1].sum().backward()
F.cross_entropy(torch.tensor([[11.0, 0.3, -0.2]], requires_grad=True), torch.tensor([0])).backward()
torch.full([9], -200.0).exp(), torch.full([9], 1e30).square()
F.rms_norm(x, [500], eps=1e-6), F.dropout(x)
"""
# It stands in front of the library, and spoils the first float32 of the next call's last tensor.
FAULT = """
#include <dlfcn.h>
#include <fatwood/call.h>
float fault;
fw_status fw_plan_run(const fw_plan *plan, void *const *data, size_t count, void *workspace,
                      size_t size, const fw_runner *runner) {
    __typeof__(fw_plan_run) *run = dlsym(dlopen(LIBRARY, RTLD_NOW), "fw_plan_run");
    const fw_status status = run(plan, data, count, workspace, size, runner);
    if (fault != 0)
        *(float *)data[count - 1] += fault;
    fault = 0;
    return status;
}
"""
FAULTY = """
import ctypes, torch
from fatwood._compiler.kernels import RULES, Kernel
torch.manual_seed(0)
fault = ctypes.c_float.in_dll(ctypes.CDLL(None), "fault")
x, whole = torch.randn(100, 100), torch.arange(1.0, 9)
x -= x.mean()
steep, halves, pair = x * 1e4, (x * 50).bfloat16(), (whole * 3, whole)
for size, call in [
    (1e-5, x.mean),
    (1e-2, lambda: x @ x),
    (1e-3, steep.sin),
    (1.0, lambda: torch.floor_divide(*pair)),
    (0.2, lambda: halves.softmax(1)),
    (float("nan"), x.tanh),
    (1.0, lambda: x.argmax(1)),
    (1e-2, lambda: torch.native_layer_norm(x, [100], None, None, 1e-5)),
]:
    fault.value = size
    call()
x.exp(), halves @ halves, x @ x
RULES["aten::cos"] = lambda site, x: [Kernel("sin", [x], site.results)]
torch.compile(lambda x: (x.exp(), x.cos()), backend="fatwood")(x)
def all_but_one(site, x, *_):
    return [Kernel("sum.dim_IntList", [x.reshaped([9999]), [0]], site.results)]
RULES["aten::sum"] = all_but_one
torch.compile(lambda x: x.sum(), backend="fatwood")(x)
"""


def check(*arguments, **options):
    return python("-m", "fatwood", "check", "--strict", *arguments, check=False, **options)


def test_terms_that_cancel_raise_no_alarm():
    run = check("--json", "-c", CANCELLING)
    report = json.loads(run.stderr.splitlines()[-1])
    assert (run.returncode, report["verdict"]) == (0, "pass"), run.stderr
    rows = {row["operator"]: row for row in report["operators"]}
    for name in (
        *("aten::sum", "aten::mean.dim", "aten::exp", "aten::rms_norm"),
        *("aten::native_batch_norm", "aten::native_batch_norm_backward"),
        *("aten::_log_softmax_backward_data", "graph::forward 1", "graph::backward 2"),
    ):
        assert 0 < rows[name]["fatwood"]["error"] < rows[name]["fatwood"]["limit"] == 3e-5, name
    assert rows["aten::mean.dim"]["fatwood"]["line"].startswith("<string>:")
    assert report["not_compared"] == {"aten::normal_": 1, "fatwood::dropout": 1}


@pytest.mark.usefixtures("own_products")
def test_planted_faults_fail(tmp_path):
    (tmp_path / "fault.c").write_text(FAULT)
    flags = ["-shared", "-fPIC", f"-I{HEADERS}", f'-DLIBRARY="{LIBRARY}"']
    subprocess.run(["cc", *flags, "fault.c", "-ldl", "-o", "fault.so"], cwd=tmp_path, check=True)
    run = check(
        "--json", "-o", "report", "-c", FAULTY, cwd=tmp_path, env={"LD_PRELOAD": "./fault.so"}
    )
    assert run.returncode == 1
    assert "Verdict: FAIL" in run.stderr.splitlines()[-1], run.stderr
    report = json.loads((tmp_path / "report").read_text())
    failed = {row["operator"]: row for row in report["operators"] if row["failed_calls"]}
    assert {
        name: (row["failed_calls"], row["fatwood"]["output"]) for name, row in failed.items()
    } == {
        **{
            f"aten::{name}": (1, "result")
            for name in ("mean", "mm", "sin", "floor_divide", "_softmax", "tanh", "argmax")
        },
        "aten::native_layer_norm": (1, "rstd"),
        "graph::forward 1": (1, "result[1] (cos)"),
        "graph::forward 2": (1, "result[0] (sum)"),
    }
    # The product of halves has a larger error, but not for its dtype.
    assert failed["aten::mm"]["fatwood"]["shapes"].startswith("float32")


def test_only_strict_turns_a_verdict_into_a_status(tmp_path):
    run = check("-c", "file = open('unclosed', 'w'); file.write('kept')", cwd=tmp_path)
    assert (run.returncode, (tmp_path / "unclosed").read_text()) == (1, "kept")
    assert run.stderr.splitlines()[-1].startswith("Verdict: EMPTY")
    assert check("-c", "raise SystemExit(0)").returncode == 1
    assert check("-c", "raise SystemExit(3)").returncode == 3
    python("-m", "fatwood", "check", "-c", "pass")
