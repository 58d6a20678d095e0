"""The C API through ctypes, on PyTorch's tensors."""

import ctypes
from ctypes import POINTER, Structure, Union, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p

import torch
from fatwood._library import LIBRARY, dtype_names

library = ctypes.CDLL(str(LIBRARY))
library.fw_last_error.restype = c_char_p
DTYPES = [getattr(torch, name) for name in dtype_names()]
NONE, TENSOR, SCALAR, INTS, _, _, TEXT, DTYPE = range(8)


class RefusalError(Exception):
    pass


def check(status):
    if status:
        raise RefusalError(library.fw_last_error().decode())


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int) for name in ("dtype", "rank", "flags")),
        *((name, c_int64 * 16) for name in ("sizes", "strides")),
    )

    @classmethod
    def of(cls, x):
        return cls(x.data_ptr(), DTYPES.index(x.dtype), x.dim(), 0, tuple(x.shape), x.stride())

    @property
    def layout(self):
        return self.sizes[: self.rank], self.strides[: self.rank]


class Scalar(Structure):
    _fields_ = (("kind", c_int), ("integer", c_int64), ("real", c_double), ("imaginary", c_double))


class Items(Structure):
    _fields_ = (("first", POINTER(c_int64)), ("count", c_size_t))


class Text(Structure):
    _fields_ = (("characters", c_char_p), ("length", c_size_t))


class Value(Union):
    _fields_ = (
        ("tensor", POINTER(Tensor)),
        ("scalar", Scalar),
        ("ints", Items),
        ("text", Text),
        ("dtype", c_int),
    )


class Arg(Structure):
    _fields_ = (("kind", c_int), ("value", Value))


def ints(values):
    return (c_int64 * len(values))(*values)


def to_arg(value):
    match value:
        case torch.Tensor():
            return Arg(TENSOR, Value(tensor=ctypes.pointer(Tensor.of(value))))
        case int():
            return Arg(SCALAR, Value(scalar=Scalar(int(not isinstance(value, bool)), value)))
        case float():
            return Arg(SCALAR, Value(scalar=Scalar(2, real=value)))
        case list():
            return Arg(INTS, Value(ints=Items(ints(value), len(value))))
        case str():
            return Arg(TEXT, Value(text=Text(value.encode(), len(value))))
        case torch.dtype():
            return Arg(DTYPE, Value(dtype=DTYPES.index(value)))
    assert value is None
    return Arg(NONE)


def call(name, *arguments):
    """Return the first result of fw_call, or None if the form is not functional."""
    args = (Arg * len(arguments))(*map(to_arg, arguments))
    results = (Tensor * 8)()
    check(library.fw_call(name.encode(), args, c_size_t(len(args)), results, None))
    if not results[0].data:
        return None
    result = torch.empty_strided(*results[0].layout, dtype=DTYPES[results[0].dtype])
    ctypes.memmove(result.data_ptr(), results[0].data, result.nbytes)
    for each in results:
        library.fw_free(c_void_p(each.data))
    return result
