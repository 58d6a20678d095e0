"""What needs a process of its own: loading, FATWOOD_FALLBACK, faults and check-backend."""

import json
import re
import signal

import pytest
from building import EXAMPLE, build_example
from running import program, python, succeed


@pytest.mark.built_in_only
def test_a_taken_slot_is_named():
    succeed("""
        torch.utils.rename_privateuse1_backend("npu")
        pytest.raises(RuntimeError, fatwood.register_device).match("'npu' has taken it")
    """)


@pytest.mark.parametrize("early", [False, True])
def test_backwards_run_on_autograd_s_thread_and_in_a_forked_child(library, early):
    text = f"""
        import os, threading
        def thread_of_backward(device):
            x, threads = torch.ones(2, device=device, requires_grad=True), []
            x.register_hook(lambda _: threads.append(threading.get_ident()))
            x.sum().backward()
            assert x.grad.tolist() == [1, 1]
            return threads.pop()

        if {early}:
            thread_of_backward("cpu")
        fatwood.register_device(*sys.argv[1:])
        last = f"fatwood:{{torch.accelerator.device_count() - 1}}"
        assert thread_of_backward(last) == threading.get_ident()
        with torch.autograd.set_multithreading_enabled(True):
            assert thread_of_backward(last) != threading.get_ident()
        if not os.fork():
            thread_of_backward("cpu" if sys.argv[1:] else "fatwood")
            os._exit(0)
        assert os.wait()[1] == 0
    """
    succeed(text, *filter(None, [library]), CUDA_VISIBLE_DEVICES="")


def test_fallbacks_warn_once_or_raise(library):
    start = """
        fatwood.register_device(*sys.argv[1:])
        x = torch.ones(3).to("fatwood")
        assert x.lerp(x, 0.5)[1:].clone().cpu().tolist() == [1, 1] and x[0].item() == 1
    """
    paths, fallen = ([library], ["lgamma_", "neg_"]) if library else ([], ["lgamma_"])
    warn = f"""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            x.lgamma_().lgamma_().neg_().neg_()
        assert [str(w.message).split()[0].removeprefix("aten::") for w in caught] == {fallen}
    """
    error = f"""
        for name in {fallen}:
            pytest.raises(RuntimeError, getattr(x, name)).match(name + " would fall back")
        assert x.tolist() == [1, 1, 1]
    """
    succeed(start + warn, *paths, FATWOOD_FALLBACK="warn")
    succeed(start + error, *paths, FATWOOD_FALLBACK="error")


@pytest.mark.example_only
def test_bad_back_ends_are_refused_and_failures_survived(tmp_path):
    text = tmp_path / "text.so"
    text.write_text("not a library")
    changes = {
        "symbol": ("const fw_backend fatwood_backend", "const fw_backend other"),
        "version": ("= FW_BACKEND_VERSION", "= 99"),
        "failing": (
            "    int numbers = 0;",
            '    int numbers = 0;\n    if (own->formula) return "on fire";',
        ),
    }
    built = [build_example(tmp_path, name, [change]) for name, change in changes.items()]
    succeed(
        """
        import os
        torch.ones(1, requires_grad=True).sum().backward()
        *bad, failing = sys.argv[1:]
        for path, text in zip(bad, ["no such file", "text.so", "`fatwood_backend`", "version 99"]):
            pytest.raises(RuntimeError, fatwood.register_device, path).match(text)
        os.environ["FATWOOD_FALLBACK"] = "loud"
        pytest.raises(ValueError, fatwood.register_device, failing).match("'loud'")
        del os.environ["FATWOOD_FALLBACK"]
        assert not hasattr(torch, "fatwood")

        fatwood.register_device(failing)
        x = torch.ones(3, device="fatwood", requires_grad=True)
        pytest.raises(RuntimeError, x.lerp, x, 0.5).match("lerp.Scalar: .* failed: on fire")
        pytest.raises(torch.OutOfMemoryError, x.new_empty, 1 << 50).match("malloc has no more")
        if not os.fork():
            pytest.raises(RuntimeError, x.cpu).match("forked child")
            del x
            os._exit(0)
        assert os.wait()[1] == 0
        (2 * x).sum().backward()
        assert x.grad.tolist() == [2, 2, 2]
        """,
        tmp_path / "absent.so",
        text,
        *built,
    )


@pytest.mark.example_only
def test_the_host_faults_on_the_example_s_memory(library):
    assert len(EXAMPLE.read_text().splitlines()) < 400
    touch = """
        import ctypes
        fatwood.register_device(sys.argv[1])
        x = torch.ones(3, device="fatwood")
        print(x.sum().item(), flush=True)
        ctypes.string_at(x.data_ptr(), 4)
    """
    run = program(touch, library)
    assert (run.stdout, run.returncode) == ("3.0\n", -signal.SIGSEGV)


@pytest.mark.example_only
def test_check_backend_passes_the_example(library):
    run = python("-m", "fatwood", "check-backend", library, "--samples", 20, "--missing")
    assert run.returncode == 0, run.stdout + run.stderr
    assert "example: 16 pass, 0 fail" in run.stdout
    assert "softmax" in run.stdout.partition("Missing")[2]


@pytest.mark.example_only
def test_check_backend_finds_a_wrong_formula_and_ignored_strides(tmp_path):
    changes = [("x[0] + x[3] * x[1] / x[2]", "x[0] + x[1] / x[2]"), ("FW_KERNEL_CONTIGUOUS", "0")]
    spoilt = build_example(tmp_path, changes=changes)
    run = python("-m", "fatwood", "check-backend", spoilt, "--samples", 20, "--json")
    assert run.returncode == 1, run.stderr
    failed = {row["name"] for row in json.loads(run.stdout)["checked"] if row["failed"]}
    assert failed == {
        f"aten::{name}"
        for name in (
            "addcdiv",
            "addcdiv_",
            "addcdiv.out",
            "upsample_nearest1d",
            "upsample_nearest1d.out",
        )
    }


@pytest.mark.example_only
def test_check_backend_names_a_crash_a_hang_and_a_short_counter(tmp_path):
    """The last fault also calls one of the library's helpers, without linking with it."""
    changes = [
        ("{ return x[0] + x[3] * x[1] / x[2]; }", "{ (void)x; abort(); }"),
        ("{ return x[0] * (1 - x[1]) * x[1]; }", "{ for (volatile int i = !!x; i;) {} return 0; }"),
        ("static void run_pointwise(const job *work) {",
         "static void run_pointwise(const job *work) { "
         "if (fw_element_count(work->tensors) > 65535) return;"),
    ]  # fmt: skip
    spoilt = build_example(tmp_path, changes=changes)
    run = python("-m", "fatwood", "check-backend", spoilt, "--samples=11", "--timeout=5", "--json")
    assert run.returncode == 1, run.stderr
    rows = {row["name"][6:]: row["first_failure"] for row in json.loads(run.stdout)["checked"]}
    assert re.match(r"seed \d+ on fatwood.*strides.*\nIt crashed: Aborted", rows["addcdiv.out"])
    assert "did not finish in 5 s" in rows["sigmoid_backward"]
    assert rows["lerp.Scalar"].startswith("seed 10 ")
    assert rows["upsample_nearest2d"] is None
