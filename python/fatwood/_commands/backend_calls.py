"""The calls of `fatwood check-backend`: a back end's kernels against the CPU's, on random input."""

import faulthandler
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fatwood import enable, operators, register_device, reset_stats, stats
from fatwood._binding import back_end_name, binding, unplanned_kernels
from fatwood._commands.check_backend import COPIES, Attempt, BackEnd, Row
from fatwood._library import own_schemas
from fatwood._samples import (
    has_samples,
    make_arguments,
    operator_of,
    resolve,
    run_in_float64,
    tensors_in,
)
from fatwood._samples.accuracy import assert_accurate

# Bytes on each side of an argument's storage, in which a stray write shows.
_MARGIN, _FILLER = 256, 0xA5
# It has no factor in common with the number of dtypes, so each gets large samples.
_LARGE_EVERY = 11
# More than a 16-bit counter holds.
_LARGE_ELEMENTS = 100_000

Tell = Callable[[BackEnd | Attempt | Row], None]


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


def _check_call(row: Row, device: torch.device, seed: int, tell: Tell) -> None:
    large = (seed + 1) % _LARGE_EVERY == 0
    arguments = make_arguments(row.name, seed, large=large, elements=_LARGE_ELEMENTS)
    if not arguments:
        return
    call = f"seed {seed} on {device}: {_describe(arguments)}"
    tell(Attempt(row, call))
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
        row.fail(f"{call}\n{error}")
        return
    # No kernel is called for an empty result.
    if any(x.numel() for x in tensors_in(there[0][0] if results is None else results)):
        row.passed += ran
        row.declined += not ran


def _check_copies(devices: list[torch.device], tell: Tell) -> Row:
    row = Row(COPIES)
    for device in devices:
        for size in (1, 63, 4097, 3 << 20):
            data = torch.randint(256, (size + 1,), dtype=torch.uint8)
            call = f"{size} bytes to, within and from {device}"
            tell(Attempt(row, call))
            try:
                if not torch.equal(data.to(device)[1:].clone().cpu(), data[1:]):
                    raise RuntimeError("They came back changed.")
                row.passed += 1
            except RuntimeError as error:
                row.fail(f"{call}\n{error}")
    return row


def check_kernels(path: Path, seeds: range, done: Collection[str], tell: Tell) -> None:
    """Describe the back end, and then each call before it is made and each row that is finished."""
    # Reading the stack of a thread that is still running can crash too, and hide the first signal.
    faulthandler.enable(all_threads=False)
    warnings.simplefilter("ignore")
    register_device(path)
    enable()
    devices = [torch.device("fatwood", i) for i in range(torch.accelerator.device_count())]
    known = [*operators(), *(schema.partition("(")[0] for schema in own_schemas())]
    present = [name for name in known if binding().fatwood_back_end_has(name.encode())]
    present += unplanned_kernels()
    missing = [name for name in known if name not in present]
    have = set(map(operator_of, present))
    gaps = {name if operator_of(name) in have else operator_of(name) for name in missing}
    tell(BackEnd(str(back_end_name()), present, missing, sorted(gaps)))
    if COPIES not in done:
        tell(_check_copies(devices, tell))
    for row in (Row(name) for name in present if name not in done):
        for seed in seeds if has_samples(row.name) else ():
            _check_call(row, devices[seed % len(devices)], seed, tell)
        tell(row)
