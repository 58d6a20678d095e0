"""`fatwood ops`: what is implemented. Nothing here needs PyTorch."""

import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

from tabulate import tabulate

from fatwood._library import dtypes, operators, tiers

_KINDS = {
    "integers": {"uint8", "int8", "int16", "int32", "int64"},
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "complex": {"complex64", "complex128"},
}


@dataclass
class Operator:
    operator: str
    overloads: list[str]
    dtypes: list[str]
    tiers: list[str]

    @property
    def forms(self) -> list[str]:
        return [
            overload.removeprefix(f"aten::{self.operator}") or "·" for overload in self.overloads
        ]

    @property
    def kinds(self) -> str:
        """Return the dtypes in short."""
        whole = [kind for kind, members in _KINDS.items() if members <= set(self.dtypes)]
        rest = set(self.dtypes).difference(*(_KINDS[kind] for kind in whole))
        return ", ".join([*sorted(rest), *whole])


def find_operators(pattern: str = "") -> list[Operator]:
    """Return those with an overload that holds this text, or that this wildcard pattern matches."""
    pattern = pattern.lower().removeprefix("aten::")
    by_name = defaultdict(list)
    for overload in operators():
        name, short = (
            re.sub(r"^aten::|_?(\..*)?$", "", overload),
            overload.removeprefix("aten::").lower(),
        )
        if pattern in short or fnmatchcase(short, pattern) or fnmatchcase(name, pattern):
            by_name[name].append(overload)
    available = list(reversed(tiers().values()))
    return [
        Operator(
            name,
            own,
            list(dict.fromkeys(dtype for each in own for dtype in dtypes(each))),
            available,
        )
        for name, own in sorted(by_name.items(), key=lambda item: item[0].lstrip("_"))
    ]


def list_operators(pattern: str, as_json: bool) -> None:
    found = find_operators(pattern)
    if not found:
        raise RuntimeError(f"no operator matches {pattern!r}")
    if as_json:
        print(json.dumps({"operators": list(map(asdict, found))}))
        return
    rows = [
        (
            each.operator,
            each.kinds,
            ", ".join(each.tiers),
            ", ".join(name.removeprefix("aten::") for name in each.overloads),
        )
        for each in found
    ]
    print(
        tabulate(
            rows, ("operator", "dtypes", "tiers", "overloads"), maxcolwidths=[None, None, None, 60]
        )
    )
