"""Print docs/operators.md, from the registry of the installed fatwood."""

import re

from fatwood._commands.ops import Operator, find_operators
from tabulate import tabulate

HEADING = """# Operators

`fatwood ops NAME` prints an operator's signatures. `make docs` writes this page from the registry.

- **Forms** are ATen's overload names, as `fw_call` and `enable(only=...)` take them, without the
  operator's own name. `_.Tensor` under `add` is `add_.Tensor`, and `·` is the plain name.
- **Dtypes** are those that the main input may have, in at least one form. For `complex`,
  `polar` and operators with no input, they are the result's.

[differences.md](differences.md#calls-that-go-to-pytorch) lists the calls that `enable()` leaves to
PyTorch, and [fused-operators.md](fused-operators.md) the operators that ATen lacks.

FFTs and factorisations, such as `torch.fft.rfft`, `torch.stft` and `torch.linalg.svd`, stay with
PyTorch's libraries. Some [sparse calls](fused-operators.md#sparse-tensors) run on the
operators here.
"""

COMPOSITES = """
## Composites

These names are for [C programs](c-api.md). Each is made of the operators above. In Python, PyTorch
takes them apart itself, and `enable()` sees the parts.
"""


def table(operators: list[Operator]) -> str:
    rows = [
        (
            f"`{each.operator}`",
            " ".join(f"`{form}`" for form in each.forms),
            each.kinds,
        )
        for each in operators
    ]
    text = tabulate(rows, ("Operator", "Forms", "Dtypes"), tablefmt="github")
    return re.sub("---+", "---", re.sub("  +", " ", text))


def main() -> None:
    found = find_operators()
    print(HEADING, table(found["operators"]), COMPOSITES, table(found["composites"]), sep="\n")


if __name__ == "__main__":
    main()
