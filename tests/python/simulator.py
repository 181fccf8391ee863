"""The simulated driver, and NumPy posing as a CUDA library: its device addresses are the host's."""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np

CPU, CUDA = 1, 2
IS_COPIED = 2
HANDLE = ctypes.c_uint64


@functools.cache
def _library():
    library, context = ctypes.CDLL("libcuda.so"), HANDLE()
    assert library.cuInit(0) == 0
    assert library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert library.cuCtxPushCurrent_v2(context) == 0
    library.htscope_sim_counter.restype = ctypes.c_int64
    library.htscope_sim_inject.restype = ctypes.c_bool
    return library


def call(function, *arguments):
    passed = [HANDLE(each) if isinstance(each, int) else each for each in arguments]
    assert getattr(_library(), function)(*passed) == 0


def make(function, *arguments):
    made = HANDLE()
    call(function, ctypes.byref(made), *arguments)
    return made.value


def counter(name):
    return _library().htscope_sim_counter(name.encode())


def array_at(address, shape, dtype):
    memory = ctypes.c_char * (int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, memory.from_address(address))


def upload(array, gpu=0):
    call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", gpu))
    copy = array_at(make("cuMemAlloc_v2", array.nbytes), array.shape, array.dtype)
    make("cuCtxPopCurrent_v2")
    copy[...] = array
    return copy


def inject(faults):
    """Add faults, written as in HTSCOPE_SIM_FAULTS."""
    assert _library().htscope_sim_inject(faults.encode())


def clear_faults():
    _library().htscope_sim_clear_faults()


def _field(capsule, kind, offsets):
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    managed = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return kind.from_address(managed + offsets[name])


def _relabel(capsule, kind, device=0):
    place = _field(capsule, ctypes.c_int32 * 2, {b"dltensor": 8, b"dltensor_versioned": 40})
    place[:] = kind, device
    return capsule


def _flags(capsule):
    return _field(capsule, ctypes.c_uint64, {b"dltensor_versioned": 24})


def flags_of(capsule):
    return _flags(capsule).value


def flagged(capsule, flags):
    _flags(capsule).value = flags
    return capsule


class CudaArray:
    """A NumPy array in simulated memory. `late` is queued on the stream that its reader names."""

    def __init__(self, array, late=None, gpu=0):
        self.array, self.late, self.gpu = array, late, gpu

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, *, stream, max_version=None):
        if self.late:
            self.late(stream)
        return _relabel(self.array.__dlpack__(max_version=max_version), CUDA, self.gpu)


class OldCudaArray(CudaArray):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


def from_dlpack(device_array, **keywords):
    def export(**_):
        return _relabel(device_array.__dlpack__(**keywords), CPU)

    return np.from_dlpack(SimpleNamespace(__dlpack__=export))
