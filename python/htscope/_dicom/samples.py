"""One frame's components, as DICOM lays them out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._source import File, Source, info

# Rows give red, green and blue from Y, Cb and Cr (T.800 G.3).
INVERSE_ICT = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)


def interleave(components: list[NDArray[Any]], rows: int, columns: int, count: int) -> NDArray[Any]:
    """Return (rows, columns[, count]), with subsampled components repeated up to that size."""
    height, width = components[0].shape
    if (height, width, len(components)) != (rows, columns, count):
        raise InputError(
            f"the codestream has {len(components)} components of {width}x{height}, and the DICOM "
            f"header says {count} of {columns}x{rows}; correct the header, or use htscope.decode()"
        )
    if any(each.dtype != components[0].dtype or not each.size for each in components):
        raise InputError('the components are unlike; use htscope.decode(layout="components")')
    if count == 1:
        return components[0]
    frame = np.empty((rows, columns, count), components[0].dtype)
    for index, component in enumerate(components):
        for axis, (own, full) in enumerate(zip(component.shape, (rows, columns), strict=True)):
            if own != full:
                component = component.repeat(-(-full // own), axis)
        frame[..., index] = component[:rows, :columns]
    return frame


def check_fits(frame: NDArray[Any], bits_allocated: int) -> None:
    """Raise unless the samples can be narrowed to the header's Bits Allocated without loss."""
    if frame.dtype.kind == "f":
        raise InputError("DICOM has no place for coded floats; use htscope.decode()")
    if 8 * frame.itemsize > max(bits_allocated, 8):
        narrow = np.iinfo(f"{frame.dtype.kind}{1 if bits_allocated <= 8 else 2}")
        if frame.min() < narrow.min or frame.max() > narrow.max:
            cause = f"the samples do not fit the header's Bits Allocated of {bits_allocated}"
            raise InputError(f"{cause}; correct the header, or use htscope.decode()")


def ict_as_rgb(frame: NDArray[Any], file: File | Source) -> NDArray[Any]:
    """Return a frame that the header calls YBR_ICT as RGB.

    Decoding has done that already, unless the writer converted the colours itself and left the
    codestream's transform off.
    """
    if frame.shape[2:] != (3,):
        return frame
    described = info(file)
    if described["colour_transform"]:
        return frame
    half = 1 << (described["components"][0]["bit_depth"] - 1)
    # Signed components hold the same bits as unsigned ones would.
    bits = frame.view(f"u{frame.itemsize}") & (2 * half - 1)
    rgb = (bits - np.array([0, half, half], np.float32)) @ INVERSE_ICT.T
    converted: NDArray[Any] = np.rint(rgb).clip(0, 2 * half - 1).astype(bits.dtype)
    return converted.view(frame.dtype)
