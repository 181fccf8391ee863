"""Decodes slices into one array, with the values that pydicom would give them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.processing import convert_color_space

from .._decoder import Decoder
from .._errors import InputError, blame
from .._keywords import PARTS, without
from .._native import Job
from .._options import RunOptions
from .._source import Request, info, name_of
from .samples import check_fits, ict_as_rgb, interleave


class Slice(NamedTuple):
    request: Request
    name: str


class SliceFormat(NamedTuple):
    rows: int
    columns: int
    samples: int
    bits_allocated: int
    signed: int
    photometric: str

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, self.columns, self.samples)[: 2 if self.samples == 1 else 3]

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.bits_allocated not in (1, 8, 16, 32):
            raise InputError(f"Bits Allocated is {self.bits_allocated}; correct the header")
        return np.dtype(f"{'i' if self.signed else 'u'}{-(-self.bits_allocated // 8)}")


def decode_volume(
    slices: Sequence[Slice], header: SliceFormat, options: RunOptions
) -> NDArray[Any]:
    decoder = Decoder._kept({**options, "layout": "components"})
    with without(*PARTS, "layout"):
        images = decoder.decode_batch([each.request for each in slices], return_exceptions=True)
    Job.current().count(failed=sum(isinstance(image, Exception) for image in images))
    volume = None
    for number, (request, name) in enumerate(slices):
        # Each is freed once it is in the volume, whose pages cost nothing until then.
        image, images[number] = images[number], None
        if isinstance(image, Exception):
            raise blame(image, "" if name_of(request.source) else name)
        try:
            frame = _as_pydicom_gives(image, request, header)
        except InputError as error:
            raise blame(error, name) from None
        if volume is None:
            volume = np.empty((len(slices), *header.shape), header.dtype)
        volume[number] = frame
    assert volume is not None
    return volume


def _as_pydicom_gives(
    image: list[NDArray[Any]], request: Request, header: SliceFormat
) -> NDArray[Any]:
    frame = interleave(image, header.rows, header.columns, header.samples)
    check_fits(frame, header.bits_allocated)
    if header.photometric == "YBR_ICT":
        frame = ict_as_rgb(frame, request.source)
    if frame.dtype.kind != header.dtype.kind:
        # A writer that gets the sign wrong codes the right bits as the wrong type.
        unused = 8 * frame.itemsize - info(request.source)["components"][0]["bit_depth"]
        frame = frame.view(f"{header.dtype.kind}{frame.itemsize}") << unused >> unused
    if header.photometric in ("YBR_FULL", "YBR_FULL_422"):
        return convert_color_space(frame, "YBR_FULL", "RGB")
    return frame
