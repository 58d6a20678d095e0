"""Building the binding, its cache, and what `import torch` does without one."""

import os
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import fatwood
import pytest
from fatwood._build import _name_for, ensure_binding, prebuilt_path
from fatwood._toolchain import BuildError, find_compiler, imported_torch
from helpers import python


def build(env, **options):
    return python("-m", "fatwood", "build", env=env, **options)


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


def test_two_processes_at_once_compile_once_within_the_frame_limit(tmp_path):
    """A thread may have only 32 KiB of stack, and calls nest."""
    compiler = shlex.join([*find_compiler(), "-Werror=frame-larger-than=4096"])
    env = {"FATWOOD_CACHE_DIR": tmp_path / "a b", "FATWOOD": 1, "CXX": compiler}
    program = "import torch, fatwood; torch.ones(3).sigmoid(); assert fatwood.stats()"
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda _: python("-c", program, env=env),
            range(2),
        )
    lines = "".join(run.stderr for run in runs).splitlines()
    assert len(lines) == 1
    assert "compiling the binding" in lines[0]


def test_a_killed_build_and_a_spoilt_binding_are_redone(sandbox):
    # While linking, when there is no other compiler to be left an orphan.
    kill = 'echo half > "$output"; [ "$1" != -shared ] || kill -9 $PPID'
    killed = build(sandbox(kill), check=False)
    assert killed.returncode == -signal.SIGKILL
    binding = Path(build(sandbox(COPY)).stdout.strip())
    assert sorted(path.name for path in binding.parent.iterdir() if path.name != "lock") == [
        binding.name
    ]
    os.truncate(binding, 1000)
    assert "compiling" in build(sandbox(COPY)).stderr
    assert build(sandbox("false")).stderr == ""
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
    run = build(sandbox("echo it went wrong >&2; false") | change, check=False)
    assert run.returncode == 1
    assert advice in run.stderr
    assert "Traceback" not in run.stderr


def test_a_cached_binding_that_does_not_load_is_redone(sandbox):
    broken = build(sandbox('echo text > "$output"'), check=False)
    assert "has built its binding, but cannot load it" in broken.stderr
    [text] = sandbox("")["FATWOOD_CACHE_DIR"].rglob("*.so")
    assert text.name == _name_for(text)
    binding = Path(build(sandbox(COPY)).stdout.strip())
    assert list(binding.parent.glob("*.so")) == [binding] != [text]


def test_a_cache_that_others_can_write_is_refused(sandbox, monkeypatch, tmp_path):
    env = sandbox(COPY)
    binding = Path(build(env, umask=0).stdout.strip())
    link = tmp_path / "link"
    link.symlink_to(env["FATWOOD_CACHE_DIR"])
    monkeypatch.setenv("FATWOOD_CACHE_DIR", str(link))
    for path in (binding, *binding.parents[:3]):
        before = path.stat()
        changes = [(0o757, -1, -1, "any user can write to")]
        if os.geteuid() == 0:
            changes += [(0o775, -1, 4321, "group 4321 can write"), (0o755, 4321, -1, "user 4321")]
        for mode, user, group, cause in changes:
            path.chmod(mode)
            os.chown(path, user, group)
            with pytest.raises(BuildError, match=cause) as refusal:
                ensure_binding()
            refusal.match(rf"{re.escape(str(path))}\.? ")
            os.chown(path, before.st_uid, before.st_gid)
        path.chmod(before.st_mode)
    tmp_path.chmod(0o1777)
    assert ensure_binding() == binding
    binding.parent.chmod(0o1777)
    binding.unlink()
    with pytest.raises(BuildError, match="any user can write to"):
        ensure_binding()


def test_without_a_binding_the_environment_runs_stock_and_enable_raises(sandbox):
    program = """
import subprocess, sys, torch, fatwood
assert torch.ones(2).sum() == 2
subprocess.run([sys.executable, "-c", "import torch"], check=True)
print("ran")
fatwood.enable()
"""
    run = python("-c", program, env=sandbox("") | {"FATWOOD": 1, "CXX": "absent"}, check=False)
    assert run.stdout == "ran\n"
    assert run.stderr.count("running stock PyTorch") == 1
    assert "BuildError: fatwood needs a C++ compiler" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("asked", [0, 1])
def test_import_torch_survives_a_library_that_does_not_load(tmp_path, asked):
    shutil.copytree(
        Path(fatwood.__file__).parent, tmp_path / "fatwood", ignore=shutil.ignore_patterns("*.so")
    )
    run = python("-c", "import torch", env={"PYTHONPATH": tmp_path, "FATWOOD": asked})
    assert len(run.stderr.splitlines()) == asked == run.stderr.count("libfatwood.so")


@pytest.fixture
def prebuilt(tmp_path):
    """Copy the package to tmp_path, as a wheel with a binding for this PyTorch would install it."""
    shutil.copytree(Path(fatwood.__file__).parent, tmp_path / "fatwood")
    path = tmp_path / "fatwood" / "prebuilt" / prebuilt_path(imported_torch()).name
    path.parent.mkdir(exist_ok=True)
    return shutil.copy(ensure_binding(), path)


def test_a_prebuilt_binding_needs_no_compiler_and_no_cache(prebuilt, tmp_path):
    env = {"PYTHONPATH": tmp_path, "FATWOOD_CACHE_DIR": "/dev/null/cache", "CXX": "absent"}
    program = "import torch, fatwood; torch.ones(3).sigmoid(); assert fatwood.stats()"
    assert python("-c", program, env=env | {"FATWOOD": 1}).stderr == ""
    assert f"binding: {prebuilt}\n" in python("-m", "fatwood", "info", env=env).stdout


def test_a_prebuilt_binding_that_does_not_fit_is_passed_over(prebuilt, sandbox, tmp_path):
    env = sandbox(COPY) | {"PYTHONPATH": tmp_path}
    prebuilt.write_text("It does not load.")
    assert f"does not load: {prebuilt}" in build(env | {"CXX": "absent"}, check=False).stderr
    prebuilt.rename(prebuilt.with_name("torch-2.3.4-0.so"))
    assert "2.3.4 from PyPI needs no" in build(env | {"CXX": "absent"}, check=False).stderr
    assert build(env).stdout.startswith(str(env["FATWOOD_CACHE_DIR"]))


def test_only_builds_with_one_interface_share_a_prebuilt_binding(tmp_path):
    ours = imported_torch()
    assert prebuilt_path(replace(ours, version=f"{ours.release}+cpu")) == prebuilt_path(ours)

    name = "torch/headeronly/macros/cmake_macros.h"
    options = next(path / name for path in ours.includes if (path / name).exists()).read_text()
    moved, header = replace(ours, directory=tmp_path), tmp_path / "include" / name
    header.parent.mkdir(parents=True)
    header.write_text(options)
    assert prebuilt_path(moved) == prebuilt_path(ours)

    header.write_text(f"{options}#define C10_USE_GLOG\n")
    others = [
        moved,
        replace(ours, version=f"{ours.release}.dev1"),
        replace(ours, commit="0" * 40),
        replace(ours, debug=not ours.debug),
        replace(ours, cxx11_abi=not ours.cxx11_abi),
    ]
    assert prebuilt_path(ours) not in map(prebuilt_path, others)
