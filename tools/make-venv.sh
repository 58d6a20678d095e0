#!/usr/bin/env bash
# Usage: make-venv.sh PYTHON DIR. Makes a virtual environment that borrows PYTHON's PyTorch, if it
# has one recent enough, and so saves a download of several GB.
set -euo pipefail

"$1" -m venv "$2"
"$1" - >"$("$2/bin/python" -c 'import site; print(site.getsitepackages()[0])')/borrowed-torch.pth" <<'PYTHON'
from importlib.metadata import distributions

for torch in list(distributions(name="torch"))[:1]:
    if tuple(map(int, torch.version.split(".")[:2])) >= (2, 10):
        print(torch.locate_file(""))
PYTHON
