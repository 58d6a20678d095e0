"""`fatwood ops`: what is implemented. Nothing here needs PyTorch."""

import ctypes
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

from fatwood._library import LIBRARY, OVERLOADS, dtype_names, tiers

_KINDS = {
    "integers": {"uint8", "int8", "int16", "int32", "int64"},
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "complex": {"complex64", "complex128"},
}


# Which operators there are, by their keys in JSON, and what the listing says of each group.
GROUPS = {
    "operators": "",
    "composites": "; for C programs, made of other operators",
    "own": "; not ATen's",
}


@dataclass
class Operator:
    operator: str
    overloads: list[str]
    dtypes: list[str]
    tiers: list[str]
    signatures: list[str]  # One for each overload.

    @property
    def forms(self) -> list[str]:
        return [
            overload.removeprefix("aten::").removeprefix(self.operator) or "·"
            for overload in self.overloads
        ]

    @property
    def kinds(self) -> str:
        """Return the dtypes in short."""
        whole = [kind for kind, members in _KINDS.items() if members <= set(self.dtypes)]
        rest = set(self.dtypes).difference(*(_KINDS[kind] for kind in whole))
        return ", ".join([*sorted(rest), *whole])


def _overloads() -> Iterator[tuple[str, str, int]]:
    """Yield the group, signature and dtype bits of each overload that C can call."""
    library = ctypes.CDLL(str(LIBRARY))
    library.fw_operator_signature.restype = ctypes.c_char_p
    for index in itertools.count():
        signature = library.fw_operator_signature(ctypes.c_size_t(index))
        if not signature:
            return
        group = "own" if signature.startswith(b"fatwood::") else "operators"
        bits = library.fw_operator_dtypes(ctypes.c_size_t(index))
        yield group if index < len(OVERLOADS) else "composites", signature.decode(), bits


def find_operators(pattern: str = "") -> dict[str, list[Operator]]:
    """Return those with an overload that holds this text, or that this wildcard pattern matches."""
    pattern = pattern.lower().removeprefix("aten::")
    available, all_dtypes = list(reversed(tiers().values())), dtype_names()
    found: dict[str, dict[str, Operator]] = {group: {} for group in GROUPS}
    for group, signature, bits in _overloads():
        overload = signature.partition("(")[0]
        name, short = re.sub(r"_?(\..*)?$", "", overload), overload.lower()
        if pattern in short or fnmatchcase(short, pattern) or fnmatchcase(name, pattern):
            each = found[group].setdefault(name, Operator(name, [], [], available, []))
            each.overloads.append(overload if group == "own" else f"aten::{overload}")
            each.signatures.append(signature)
            own = [dtype for number, dtype in enumerate(all_dtypes) if bits >> number & 1]
            each.dtypes += [dtype for dtype in own if dtype not in each.dtypes]
    return {
        group: sorted(members.values(), key=lambda each: each.operator.lstrip("_"))
        for group, members in found.items()
    }


def list_operators(pattern: str, as_json: bool) -> None:
    found = find_operators(pattern)
    if not any(found.values()):
        raise RuntimeError(f"no operator matches {pattern!r}")
    if as_json:
        print(json.dumps(found, default=asdict))
        return
    for group, members in found.items():
        for each in members:
            heading = f"{each.operator}: {each.kinds}; on {', '.join(each.tiers)}{GROUPS[group]}"
            print(heading, *each.signatures, sep="\n  ")
