"""Without a GPU, the fatwood device stands in for CUDA, and the kernels run on the host."""

import ctypes
from pathlib import Path
from unittest import mock

import fatwood
import pytest
import torch
from fatwood import _cuda, _plugin

HAS_GPU = torch.cuda.is_available()


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
def stand_in_stream(index, stream):
    stream[0] = 1 + torch.accelerator.current_stream(index).stream_id
    return 0


def pytest_addoption(parser):
    parser.addoption("--on-host", type=Path, help="the back end as built for the host")


@pytest.fixture(scope="session")
def library(pytestconfig):
    return _cuda.CUDA_LIBRARY if HAS_GPU else pytestconfig.getoption("on_host").resolve()


@pytest.fixture(scope="session")
def device(library):
    if HAS_GPU:
        yield "cuda"
        return
    fatwood.register_device()
    overloads = _cuda.open_cuda(library, "fatwood", ctypes.cast(stand_in_stream, ctypes.c_void_p))
    with mock.patch.object(_plugin, "cuda_overloads", lambda: overloads):
        yield "fatwood"


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    fatwood.reset_stats()
    yield
    fatwood.disable()
