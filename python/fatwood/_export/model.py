"""A loaded model, through fatwood/graph.h."""

import ctypes
import functools
import itertools
import json
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fatwood._export.structure import assemble, name_tensors, take_apart
from fatwood._library import LIBRARY, dtype_names

_DTYPES = [getattr(torch, name) for name in dtype_names()]
_MAX_RANK = 16
_Axes = ctypes.c_int64 * _MAX_RANK
_ERRORS = {"parameter": ValueError, "value": ValueError, "type": TypeError, "memory": MemoryError}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("dtype", "rank", "flags")),
        *((name, _Axes) for name in ("sizes", "strides")),
    )


class _Port(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "shape")),
        *((name, ctypes.c_int32) for name in ("dtype", "rank")),
        ("sizes", _Axes),
    )


_c = ctypes.CDLL(str(LIBRARY))
_c.fw_last_error.restype = _c.fw_status_name.restype = ctypes.c_char_p
_c.fw_model_structure.restype = ctypes.c_char_p
_c.fw_model_input.restype = _c.fw_model_output.restype = ctypes.POINTER(_Port)
_c.fw_model_input.argtypes = _c.fw_model_output.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_c.fw_model_run.argtypes = (
    ctypes.c_void_p,
    *(ctypes.c_void_p, ctypes.c_size_t) * 2,
    ctypes.c_void_p,
)
_c.fw_free.argtypes = _c.fw_model_destroy.argtypes = (ctypes.c_void_p,)


class Port(NamedTuple):
    """An input or an output. A size is None if it may change from run to run."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...]


def _check(status: int) -> None:
    if status:
        kind = _ERRORS.get(_c.fw_status_name(status).decode(), RuntimeError)
        raise kind(_c.fw_last_error().decode(errors="replace"))


@functools.cache
def _pool(threads: int, _process: int) -> ctypes.c_void_p:
    """A forked child has none of its parent's threads."""
    pool = ctypes.c_void_p()
    _check(_c.fw_thread_pool_create(threads, ctypes.byref(pool)))
    return pool


def _ports(find: Callable[[int], Any]) -> list[Port]:
    return [
        Port(
            port.name.decode(errors="replace"),
            _DTYPES[port.dtype],
            tuple(None if size < 0 else size for size in port.sizes[: port.rank]),
        )
        for port in (found[0] for found in itertools.takewhile(bool, map(find, itertools.count())))
    ]


def _plain(port: Port, value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"`{port.name}` is {type(value).__name__}, not a tensor")
    if value.dtype != port.dtype:
        raise TypeError(f"`{port.name}` is {value.dtype}, but the model takes {port.dtype}")
    if not value.is_cpu or value.layout != torch.strided or value.is_nested:
        raise TypeError(f"`{port.name}` is not a dense tensor on the CPU")
    if value.dim() > _MAX_RANK:
        raise ValueError(f"`{port.name}` has rank {value.dim()}, not {len(port.shape)}")
    return value.resolve_conj().resolve_neg()


def _describe(tensor: torch.Tensor) -> _Tensor:
    dtype = _DTYPES.index(tensor.dtype)
    return _Tensor(tensor.data_ptr(), dtype, tensor.dim(), 0, tuple(tensor.shape), tensor.stride())


def _adopt(result: _Tensor) -> torch.Tensor:
    dtype, sizes, strides = _DTYPES[result.dtype], result.sizes, result.strides
    count = sizes[0] * strides[0] if result.rank and all(sizes[: result.rank]) else 1
    memory = (ctypes.c_byte * (count * dtype.itemsize)).from_address(result.data)
    weakref.finalize(memory, _c.fw_free, result.data).atexit = False
    flat = torch.frombuffer(memory, dtype=dtype)
    return flat.as_strided(sizes[: result.rank], strides[: result.rank])


class Model:
    """Call it as the model was called at export. Any number of threads may do so at once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        Path(path).stat()
        self._handle = handle = ctypes.c_void_p()
        _check(_c.fw_model_load(os.fsencode(path), ctypes.byref(handle)))
        weakref.finalize(handle, _c.fw_model_destroy, handle.value).atexit = False
        self.inputs = _ports(functools.partial(_c.fw_model_input, handle))
        self.outputs = _ports(functools.partial(_c.fw_model_output, handle))
        try:
            nesting = json.loads(_c.fw_model_structure(handle))
            self._arguments, self._result = dict(nesting["arguments"]), nesting["result"]
            self._positional = list(self._arguments)[: nesting["positional"]]
            self._required = [n for n, own in self._arguments.items() if [*name_tensors(own)]]
            assemble(self._result, self.outputs)
            assemble({"dict": self._arguments.items()}, self.inputs)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"cannot load {path}: its structure is damaged") from error

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        if (
            len(given) < len(args) + len(kwargs)
            or any(name not in self._arguments for name in given)
            or any(name not in given for name in self._required)
        ):
            names = list(self._arguments)
            if len(self._positional) < len(names):
                names.insert(len(self._positional), "*")
            raise TypeError(
                f"the model takes ({', '.join(names)}), but has been given "
                f"{len(args)} positional arguments and the keywords {list(kwargs)}"
            )
        values = [None] * len(self.inputs)
        for name, value in given.items():
            take_apart(self._arguments[name], value, name, values)
        return list(map(_plain, self.inputs, values))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = self._bind(args, kwargs)
        inputs = (_Tensor * len(tensors))(*map(_describe, tensors))
        outputs = (_Tensor * len(self.outputs))()
        pool = _pool(torch.get_num_threads(), os.getpid())
        _check(_c.fw_model_run(self._handle, inputs, len(inputs), outputs, len(outputs), pool))
        return assemble(self._result, list(map(_adopt, outputs)))
