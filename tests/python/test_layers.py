"""The lint that keeps the source in layers."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "check_layers.py"


@pytest.mark.parametrize(
    ("includes", "fault"),
    [
        ({"src/engines/a.c": "loops/b.h", "backends/x.cu": "simd/real.h"}, ""),
        ({"src/engines/a.c": "aten/plan.h"}, "from a layer above"),
        ({"src/engines/a.c": "fatwood/call.h"}, "from a layer above"),
        ({"src/extra/a.c": "base/util.h"}, "in no layer"),
        ({"src/aten/a.c": "aten/b.h", "src/aten/b.c": "aten/a.h"}, "include each other"),
        ({"backends/x.c": "runtime/job.h"}, "private"),
    ],
)
def test_each_kind_of_fault_is_found(tmp_path, includes, fault):
    for name, header in includes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{header}"\n')
    run = subprocess.run(
        [sys.executable, TOOL, tmp_path], capture_output=True, text=True, check=False
    )
    assert run.returncode == bool(fault)
    assert fault in run.stderr
