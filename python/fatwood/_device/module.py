"""torch.fatwood: the usual functions of a device, as in torch.cuda."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import accelerator

from fatwood._binding import back_end_name, binding
from fatwood._device import NAME

_Device = torch.device | str | int | None

Stream, Event = torch.Stream, torch.Event
current_device = accelerator.current_device_index
current_stream, set_stream = accelerator.current_stream, accelerator.set_stream
synchronize, empty_cache = accelerator.synchronize, accelerator.empty_cache
memory_stats, reset_peak_memory_stats = (
    accelerator.memory_stats,
    accelerator.reset_peak_memory_stats,
)
memory_allocated, max_memory_allocated = (
    accelerator.memory_allocated,
    accelerator.max_memory_allocated,
)
memory_reserved, max_memory_reserved = accelerator.memory_reserved, accelerator.max_memory_reserved

default_generators: list[torch.Generator] = []


def _make_generators() -> None:
    for index in range(device_count()):
        generator = torch.Generator(f"{NAME}:{index}").manual_seed(torch.initial_seed())
        binding().fatwood_set_default_generator(generator._cdata)  # type: ignore[attr-defined]
        default_generators.append(generator)


def _index_of(device: _Device) -> int:
    if isinstance(device, int):
        return device
    named = torch.device(device or NAME)
    if named.type != NAME:
        raise ValueError(f"Expected a fatwood device, but got: {named}")
    return current_device() if named.index is None else named.index


def is_available() -> bool:
    return True


is_initialized = is_available
# Checkpointing saves a device's generator, to replay dropout, only if this is true.
_initialized = True


def init() -> None:
    """Do nothing: register_device() has started the device."""


_lazy_init = init


def _lazy_call(callable: Callable[[], object], **_: object) -> None:
    callable()


def _is_in_bad_fork() -> bool:
    """Seeding needs only the host, and so is safe in any child."""
    return False


def device_count() -> int:
    return int(binding().fatwood_device_count())


def get_device_name(device: _Device = None) -> str:
    return back_end_name() or "host"


class _DeviceProperties(NamedTuple):
    """A back end's table does not give its memory or its processors, so those are None."""

    name: str
    total_memory: int | None = None
    multi_processor_count: int | None = None


def get_device_properties(device: _Device = None) -> _DeviceProperties:
    if back_end_name():
        return _DeviceProperties(get_device_name(device))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _DeviceProperties(get_device_name(device), memory, os.cpu_count())


def can_device_access_peer(device: _Device, peer_device: _Device) -> bool:
    """Return False: a copy between devices goes through the host."""
    return False


def memory_summary(device: _Device = None, abbreviated: bool = False) -> str:
    index = _index_of(device)
    return (
        f"{NAME}:{index}: {memory_allocated(index)} bytes allocated, "
        f"{max_memory_allocated(index)} at the peak, {memory_reserved(index)} reserved"
    )


def set_device(device: _Device) -> None:
    accelerator.set_device_index(_index_of(device))


class device(accelerator.device_index):
    """A context in which this device is the current one."""

    def __init__(self, device: _Device) -> None:
        super().__init__(_index_of(device))


def default_stream(device: _Device = None) -> torch.Stream:
    kind = current_stream(device).device_type
    return torch.Stream(stream_id=0, device_index=_index_of(device), device_type=kind)


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[object]:
    """Return a context in which this stream is the current one."""
    return stream or contextlib.nullcontext()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def manual_seed(seed: int) -> None:
    default_generators[current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    default_generators[current_device()].seed()


def seed_all() -> None:
    manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    return default_generators[current_device()].initial_seed()


def _get_generator(device: _Device) -> torch.Generator:
    return default_generators[_index_of(device)]


def get_rng_state(device: _Device = None) -> torch.Tensor:
    return _get_generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: _Device = None) -> None:
    _get_generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [generator.get_state() for generator in default_generators]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
