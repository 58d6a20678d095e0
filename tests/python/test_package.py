"""What the installed package holds besides Python: the C library, for C programs too."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import python

ROOT = Path(__file__).parents[2]
BLEND = ROOT / "examples" / "blend.c"
BLENDED = "0 3 10 12\n16 15 18 12\n"


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def info():
    lines = python("-m", "fatwood", "info").stdout.splitlines()
    return dict(line.split(": ", 1) for line in lines)


def test_a_c_program_builds_through_cmake(info, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(user C)
        find_package(fatwood 0.4 REQUIRED)
        add_executable(blend "{BLEND}")
        target_link_libraries(blend PRIVATE fatwood::fatwood)
    """)
    output("cmake", ".", f"-Dfatwood_DIR={info['CMake files']}", cwd=tmp_path)
    output("cmake", "--build", tmp_path)
    assert output(tmp_path / "blend", env={}) == BLENDED


def test_a_c_program_builds_through_pkg_config(info, tmp_path):
    if subprocess.call([ROOT / "tools" / "have.sh", "the package's pkg-config file", "pkg-config"]):
        pytest.skip("there is no pkg-config")
    search = os.environ | {"PKG_CONFIG_PATH": info["pkg-config files"]}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "fatwood", env=search))
    output("cc", BLEND, *flags, "-o", tmp_path / "blend")
    assert output(tmp_path / "blend", env={}) == BLENDED


def test_another_copy_of_the_library_is_not_mistaken_for_the_packages(info, tmp_path):
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); import fatwood; fatwood.enable()"
    run = python("-c", program, shutil.copy(info["library"], tmp_path), check=False)
    assert f"loaded another libfatwood.so before {info['library']}" in run.stderr


def test_only_a_plot_needs_matplotlib(tmp_path):
    program = """
import sys
sys.modules["matplotlib"] = None
from fatwood._commands import main
main()
"""
    run = python("-c", program, "bench", "--plot", tmp_path / "chart.png", check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert "pip install 'fatwood[plot]'" in run.stderr
