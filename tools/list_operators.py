"""Print docs/operators.md, from the registry of the installed fatwood."""

import re
from collections import defaultdict

from fatwood._library import dtypes, operators
from tabulate import tabulate

HEADING = """# Operators

`make docs` writes this page from the registry. Forms are ATen's overload names, as `fw_call` and
`enable(only=...)` take them, without the operator's own: `_.Tensor` under `add` is `add_.Tensor`,
and `·` is the plain name. Dtypes are those that the main input may have, in at least one form.
"Vector" is AVX-512, AVX2 or NEON. [differences.md](differences.md#calls-that-go-to-pytorch) lists
the calls that `enable()` leaves to PyTorch.

¹ Arithmetic on complex numbers is portable on every tier.
"""
KINDS = {
    "integers": {"uint8", "int8", "int16", "int32", "int64"},
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "complex": {"complex64", "complex128"},
}


def summarise(names: set[str]) -> str:
    whole = [kind for kind, members in KINDS.items() if members <= names]
    return ", ".join([*sorted(names.difference(*(KINDS[kind] for kind in whole))), *whole])


def main() -> None:
    overloads = defaultdict(list)
    for overload in operators():
        overloads[re.sub(r"^aten::|_?(\..*)?$", "", overload)].append(overload)
    rows = []
    for name in sorted(overloads, key=lambda name: name.lstrip("_")):
        forms = [overload.removeprefix(f"aten::{name}") or "·" for overload in overloads[name]]
        taken = {dtype for overload in overloads[name] for dtype in dtypes(overload)}
        tiers = "vector, portable" + "¹" * ("complex64" in taken)
        rows.append((f"`{name}`", " ".join(f"`{form}`" for form in forms), summarise(taken), tiers))
    print(HEADING)
    table = tabulate(rows, ("Operator", "Forms", "Dtypes", "Tiers"), tablefmt="github")
    print(re.sub("---+", "---", re.sub("  +", " ", table)))


if __name__ == "__main__":
    main()
