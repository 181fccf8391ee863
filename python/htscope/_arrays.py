"""Other libraries' arrays, in the forms that the extension module reads."""

import numpy as np

# DLPack's numbers for the kinds of memory.
_CUDA, _CUDA_MANAGED = 2, 13


def cuda_device_of(array: object) -> int | None:
    """Return the GPU that holds an array, or None."""
    place = getattr(array, "__dlpack_device__", None)
    if place is None or isinstance(array, np.ndarray):
        return None
    kind, device = place()
    return int(device) if kind in (_CUDA, _CUDA_MANAGED) else None


def readable(array: object) -> object:
    """Return an array on the GPU as it is, and any other as a plain, contiguous one."""
    if cuda_device_of(array) is not None:
        return array
    only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    host = np.from_dlpack(array) if only_dlpack else np.asarray(array)  # type: ignore[arg-type]
    native = host.dtype if host.dtype.isnative else host.dtype.newbyteorder("=")
    return np.require(host, native, ["C_CONTIGUOUS", "ALIGNED"])
