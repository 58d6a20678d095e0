"""Print docs/operators.md, from the registry of the installed fatwood."""

import re

from fatwood._commands.ops import find_operators
from tabulate import tabulate

HEADING = """# Operators

`make docs` writes this page from the registry. Forms are ATen's overload names, as `fw_call` and
`enable(only=...)` take them, without the operator's own: `_.Tensor` under `add` is `add_.Tensor`,
and `·` is the plain name. Dtypes are those that the main input may have, in at least one form.
"Vector" is AVX-512, AVX2 or NEON. [differences.md](differences.md#calls-that-go-to-pytorch) lists
the calls that `enable()` leaves to PyTorch.

¹ Arithmetic on complex numbers is portable on every tier.
"""


def main() -> None:
    rows = [
        (
            f"`{each.operator}`",
            " ".join(f"`{form}`" for form in each.forms),
            each.kinds,
            "vector, portable" + "¹" * ("complex64" in each.dtypes),
        )
        for each in find_operators()
    ]
    print(HEADING)
    table = tabulate(rows, ("Operator", "Forms", "Dtypes", "Tiers"), tablefmt="github")
    print(re.sub("---+", "---", re.sub("  +", " ", table)))


if __name__ == "__main__":
    main()
