"""`fatwood check-backend`: a back end's kernels against the CPU's, on random calls."""

import faulthandler
import json
import warnings
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from textwrap import fill

import torch
from tabulate import tabulate
from torch import Tensor
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

from fatwood import enable, operators, register_device, reset_stats, stats
from fatwood._binding import back_end_name, binding
from fatwood._samples import make_arguments, operator_of, resolve, run_in_float64, tensors_in
from fatwood._samples.accuracy import assert_accurate

# Bytes on each side of an argument's storage, in which a stray write shows.
_MARGIN, _FILLER = 256, 0xA5
# It has no factor in common with the number of dtypes, so each gets large samples.
_LARGE_EVERY = 11


@dataclass
class Row:
    name: str
    passed: int = 0
    failed: int = 0
    declined: int = 0
    first_failure: str | None = None

    def fail(self, message: str) -> None:
        self.failed += 1
        self.first_failure = self.first_failure or message

    @property
    def verdict(self) -> str:
        return "FAIL" if self.failed else "pass" if self.passed else "declined"


def _bytes_of(x: Tensor) -> Tensor:
    return x.new_empty(0, dtype=torch.uint8).set_(x.untyped_storage())


def _place(device: torch.device, x: Tensor) -> Tensor:
    """Return the same view of a copy of the storage, between margins."""
    margin = torch.full((_MARGIN,), _FILLER, dtype=torch.uint8)
    storage = torch.cat([margin, _bytes_of(x), margin]).to(device).untyped_storage()
    offset = int(x.storage_offset()) + _MARGIN // x.element_size()
    return torch.empty(0, dtype=x.dtype, device=device).set_(storage, offset, x.shape, x.stride())


def _fetch(x: Tensor) -> Tensor:
    storage = _bytes_of(x).cpu().untyped_storage()
    return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())


def _outside(x: Tensor) -> Tensor:
    """Return the bytes of a tensor's storage, with its own elements zeroed."""
    copy = _bytes_of(x).clone()
    copy.view(x.dtype).as_strided(x.shape, x.stride(), x.storage_offset()).fill_(0)
    return copy


def _describe(arguments: object) -> str:
    def show(x: Tensor) -> str:
        return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)} strides {list(x.stride())}"

    return str(tree_map_only(Tensor, show, arguments)).replace("'", "")


def _check_call(row: Row, device: torch.device, seed: int) -> None:
    arguments = make_arguments(row.name, seed, large=(seed + 1) % _LARGE_EVERY == 0)
    if not arguments:
        return
    host, there = (
        tree_map_only(Tensor, partial(_place, place), arguments)
        for place in (torch.device("cpu"), device)
    )
    overload = resolve(row.name)
    try:
        wanted = tensors_in((overload(*host[0], **host[1]), host))
    except (RuntimeError, ValueError, IndexError, TypeError):
        return
    given, exact = tensors_in(arguments), run_in_float64(row.name, arguments)
    reset_stats()
    try:
        results = overload(*there[0], **there[1])
        ran = back_end_name() in stats().get(row.name, {})
        got = [_fetch(x) for x in tensors_in((results, there))]
        for result in zip(got, wanted, exact, strict=True):
            assert_accurate(operator_of(row.name), given, *result)
        for x, y, before in zip(got[-len(given) :], wanted[-len(given) :], given, strict=True):
            if x.shape == before.shape and not torch.equal(_outside(x), _outside(y)):
                raise AssertionError("It wrote outside a tensor's elements.")
    except (AssertionError, RuntimeError) as error:
        row.fail(f"seed {seed} on {device}: {_describe(arguments)}\n{error}")
        return
    # No kernel is called for an empty result.
    if any(x.numel() for x in tensors_in(there[0][0] if results is None else results)):
        row.passed += ran
        row.declined += not ran


def _check_copies(devices: list[torch.device]) -> Row:
    row = Row("copies")
    for device in devices:
        for size in (1, 63, 4097, 3 << 20):
            data = torch.randint(256, (size + 1,), dtype=torch.uint8)
            try:
                if not torch.equal(data.to(device)[1:].clone().cpu(), data[1:]):
                    raise RuntimeError("They came back changed.")
                row.passed += 1
            except RuntimeError as error:
                row.fail(f"{size} bytes to, within and from {device}\n{error}")
    return row


def _print_report(rows: list[Row], missing: list[str]) -> None:
    table = [(row.name, row.verdict, row.passed, row.failed, row.declined) for row in rows]
    print(tabulate(table, ["", "verdict", "passed", "failed", "declined"]))
    for row in rows:
        if row.failed:
            print(f"\n{row.name} fails with {row.first_failure}")
    have = {operator_of(row.name) for row in rows}
    names = {name if operator_of(name) in have else operator_of(name) for name in missing}
    print(
        "\n" + fill(f"Missing, and so left to the CPU: {', '.join(sorted(names)) or 'none'}", 100)
    )
    failed = sum(row.failed > 0 for row in rows)
    passed = sum(row.verdict == "pass" for row in rows)
    print(
        f"\n{back_end_name()}: {passed} pass, {failed} fail, {len(missing)} overloads are missing"
    )


def check_backend(path: Path, samples: int, first_seed: int, as_json: bool) -> bool:
    """Print what passes, fails and is missing. Return whether nothing fails."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    register_device(path)
    enable()
    devices = [torch.device("fatwood", i) for i in range(torch.accelerator.device_count())]
    present = [name for name in operators() if binding().fatwood_back_end_has(name.encode())]
    rows = [_check_copies(devices)]
    # Without copies no result can be read.
    progress = tqdm([] if rows[0].failed else present, leave=False, disable=None)
    for name in progress:
        progress.set_description(name)
        rows.append(Row(name))
        for seed in range(first_seed, first_seed + samples):
            _check_call(rows[-1], devices[seed % len(devices)], seed)
    missing = [name for name in operators() if name not in present]
    if as_json:
        checked = [asdict(row) | {"verdict": row.verdict} for row in rows]
        print(json.dumps({"backend": back_end_name(), "checked": checked, "missing": missing}))
    else:
        _print_report(rows, missing)
    return not any(row.failed for row in rows)
