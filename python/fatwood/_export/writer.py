"""Writing a model file, as docs/model-format.md describes it."""

import ctypes
import json
import os
import struct
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch

from fatwood._compiler.builder import ArgKind, Call, ExprKind, View
from fatwood._export.translate import ModelTranslation, Port, Recorder
from fatwood._library import LIBRARY

_VERSION = 1
_ALIGNMENT = 64
_HEADER = struct.Struct("<8sqq4Q")

_add_to_checksum = ctypes.CDLL(str(LIBRARY)).fw_add_to_checksum
_add_to_checksum.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)


class _Description:
    def __init__(self, builder: Recorder) -> None:
        self.bytes = bytearray()
        self._builder = builder

    def words(self, *values: int) -> None:
        self.bytes += struct.pack(f"<{len(values)}q", *values)

    def text(self, text: str | bytes) -> None:
        encoded = text.encode() if isinstance(text, str) else text
        self.words(len(encoded))
        self.bytes += encoded + bytes(-len(encoded) % 8)

    def each(self, items: Collection[Any], write: Callable[[Any], None]) -> None:
        self.words(len(items))
        for item in items:
            write(item)

    def expr(self, expr: tuple[int, int, int]) -> None:
        self.words(*expr[: 2 if expr[0] in (ExprKind.CONSTANT, ExprKind.SYMBOL) else 3])

    def condition(self, condition: tuple[int, str]) -> None:
        self.words(condition[0])
        self.text(condition[1])

    def tensor(self, tensor: Any) -> None:
        self.words(tensor.buffer)
        if tensor.buffer >= 0:
            self.words(tensor.dtype, tensor.offset, tensor.rank)
        for axis in range(tensor.rank):
            self.words(tensor.sizes[axis], tensor.strides[axis])

    def port(self, port: Port) -> None:
        self.text(port.name)
        self.text(port.shape)
        self.tensor(self._builder.tensor(port.view))

    def weight(self, weight: tuple[int, View]) -> None:
        self.words(weight[0])
        self.tensor(self._builder.tensor(weight[1]))

    def _number(self, number: Any) -> None:
        self.words(number.kind)
        if number.kind < 2:
            self.words(number.integer)
        else:
            self.bytes += struct.pack("<dd", number.real, number.imaginary)[: 8 * (number.kind - 1)]

    def _argument(self, arg: Any, tensors: Iterator[Any]) -> None:
        self.words(arg.kind)
        match arg.kind:
            case ArgKind.TENSOR:
                self.tensor(next(tensors))
            case ArgKind.TENSORS:
                self.each([next(tensors) for _ in range(arg.count)], self.tensor)
            case ArgKind.SCALAR | ArgKind.INTS:
                self.each(arg.exprs[: arg.count], self.words)
                if arg.kind == ArgKind.SCALAR and not arg.count:
                    self._number(arg.scalar)
            case ArgKind.TEXT:
                self.text(arg.text)
            case ArgKind.DTYPE:
                self.words(arg.scalar.integer)

    def call(self, call: Call) -> None:
        tensors = iter(call.tensors[: call.tensor_count])
        self.text(call.name.removeprefix(b"aten::"))
        self.each(call.args[: call.arg_count], lambda arg: self._argument(arg, tensors))
        self.each(list(tensors), self.tensor)


def _stored_size(view: View) -> int:
    if 0 in view.sizes:
        return 0
    last = sum((size - 1) * stride for size, stride in zip(view.sizes, view.strides, strict=True))
    size = int(last + 1) * view.dtype.itemsize
    return size + -size % _ALIGNMENT


def _stored_bytes(view: View, weight: torch.Tensor) -> bytes:
    """The weight at the view's strides. Any gaps are zeros, and not what its storage has there."""
    memory = torch.zeros(_stored_size(view), dtype=torch.uint8)
    once = [
        min(size, 1) if not stride else size
        for size, stride in zip(view.sizes, view.strides, strict=True)
    ]
    if len(memory):
        memory.view(view.dtype).as_strided(once, view.strides).copy_(
            weight[tuple(map(slice, once))]
        )
    return ctypes.string_at(memory.data_ptr(), len(memory))


def _describe(model: ModelTranslation, weights: list[tuple[int, View]]) -> bytes:
    trace, own = model.trace, _Description(model.builder)
    own.words(model.options.torch_release, model.options.default_dtype)
    own.each(model.sizes.symbols.values(), lambda symbol: own.words(*symbol))
    own.each(model.builder.exprs.values(), own.expr)
    own.each(model.conditions.items(), own.condition)
    own.words(model.builder.buffer_count)
    own.each(model.input_ports, own.port)
    own.each(weights, own.weight)
    own.each([call for _, call in model.calls], own.call)
    own.each(model.output_ports, own.port)
    arguments = list(trace.arguments.items())
    own.text(
        json.dumps({"arguments": arguments, "positional": trace.positional, "result": trace.result})
    )
    own.bytes += bytes(-len(own.bytes) % _ALIGNMENT)
    return struct.pack("<q", len(own.bytes)) + own.bytes


def write_model(model: ModelTranslation, path: Path) -> None:
    # Tied weights are stored once.
    places: dict[Any, int] = {}
    weights, stored, end = [], [], 0
    for view, weight in model.weights:
        key = weight.data_ptr(), weight.stride(), view.dtype, *view.sizes, *view.strides
        if key not in places:
            places[key], end = end, end + _stored_size(view)
            stored.append((view, weight))
        weights.append((places[key], view))
    sums = (ctypes.c_uint64 * 4)()
    with path.open("wb") as file:

        def append(piece: bytes) -> None:
            _add_to_checksum(sums, piece, len(piece))
            file.write(piece)

        file.seek(_HEADER.size)
        append(_describe(model, weights))
        for view, weight in stored:
            append(_stored_bytes(view, weight))
        header = _HEADER.pack(b"FATWOOD", _VERSION, file.tell(), *sums)
        file.seek(0)
        file.write(header)
        file.flush()
        os.fsync(file.fileno())
