"""Other libraries' arrays, in the forms that the extension module reads."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

# DLPack's numbers for the kinds of memory.
_CUDA, _CUDA_MANAGED = 2, 13


class CudaArray:
    """An array in GPU memory. During its export, that GPU is made its library's current device.

    PyTorch refuses to export it otherwise, and CuPy would wait for another GPU's stream.
    """

    def __init__(self, array: Any, device: int) -> None:
        self.array, self.device = array.detach() if is_tensor(array) else array, device

    def __dlpack__(self, **keywords: object) -> object:
        with self._made_current():
            return self.array.__dlpack__(**keywords)

    def _made_current(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = nullcontext()
        if is_tensor(self.array):
            scope = sys.modules["torch"].cuda.device(self.device)
        elif _is_instance(self.array, "cupy", "ndarray"):
            scope = sys.modules["cupy"].cuda.Device(self.device)
        return scope


def _is_instance(array: object, library: str, kind: str) -> bool:
    """Test the type without importing the library. If it is not imported, it has made no array."""
    return isinstance(array, getattr(sys.modules.get(library), kind, ()))


def is_tensor(array: object) -> bool:
    return _is_instance(array, "torch", "Tensor")


def cuda_device_of(array: Any) -> int | None:
    """Return the GPU that holds an array, or None."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    # DLPack has no number for some of PyTorch's devices.
    if is_tensor(array) and array.device.type != "cuda":
        return None
    kind, device = array.__dlpack_device__()
    return int(device) if kind in (_CUDA, _CUDA_MANAGED) else None


def readable(array: Any) -> CudaArray | NDArray[Any]:
    """Return a CUDA array in place, and any other array as a plain, contiguous NumPy array."""
    if (device := cuda_device_of(array)) is not None:
        return CudaArray(array, device)
    if is_tensor(array):
        array = array.detach().cpu().numpy()
    only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    host = np.from_dlpack(array) if only_dlpack else np.asarray(array)
    native = host.dtype if host.dtype.isnative else host.dtype.newbyteorder("=")
    return np.require(host, native, ["C_CONTIGUOUS", "ALIGNED"])
