"""Decodes slices into one array, with the values that pydicom would give them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.processing import convert_color_space

from .._decoder import Decoder
from .._errors import Error, InputError, blame
from .._keywords import PARTS, without
from .._native import Job
from .._options import RunOptions
from .._source import Request, Source, info, name_of
from .samples import check_fits, ict_as_rgb, interleave

CONVERTED_COLOURS = ("YBR_ICT", "YBR_FULL", "YBR_FULL_422")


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
    slices = [_opened(slices[0]), *slices[1:]]
    with without(*PARTS, "layout"):
        if not _is_coded_as_stated(slices[0], header):
            return _decode_and_convert(slices, header, options)
        volume = np.empty((len(slices), *header.shape), header.dtype)
        errors = Decoder._kept({**options})._fill_as_coded([it.request for it in slices], volume)
        # A slice that is coded unlike the first gets an InputError, and a second chance.
        _fail_at_first(slices, [None if isinstance(it, InputError) else it for it in errors])
        for number, error in enumerate(errors):
            if error is not None:
                volume[number] = _decode_and_convert([slices[number]], header, options)[0]
            elif header.photometric in CONVERTED_COLOURS:
                volume[number] = _as_pydicom_gives(volume[number], slices[number].request, header)
    return volume


def _opened(each: Slice) -> Slice:
    """If it cannot be opened, decoding it will say why."""
    source = each.request.source
    with suppress(Error, OSError):
        source = source if isinstance(source, Source) else Source(source)
    return Slice(each.request._replace(source=source), each.name)


def _is_coded_as_stated(first: Slice, header: SliceFormat) -> bool:
    """Such slices can be decoded straight into the volume."""
    components = []
    if isinstance(first.request.source, Source):
        with suppress(Error):
            components = first.request.source.info["components"]
    stated = (header.rows, header.columns, header.bits_allocated, header.signed)
    return 0 < len(components) == header.samples and all(
        (each["height"], each["width"], -(-each["bit_depth"] // 8) * 8, each["signed"]) == stated
        for each in components
    )


def _fail_at_first(slices: Sequence[Slice], outcomes: list[Any]) -> None:
    failed = [number for number, each in enumerate(outcomes) if isinstance(each, Exception)]
    Job.current().count(failed=len(failed))
    if failed:
        request, name = slices[failed[0]]
        raise blame(outcomes[failed[0]], "" if name_of(request.source) else name)


def _decode_and_convert(
    slices: Sequence[Slice], header: SliceFormat, options: RunOptions
) -> NDArray[Any]:
    decoder = Decoder._kept({**options, "layout": "components"})
    images = decoder.decode_batch([each.request for each in slices], return_exceptions=True)
    _fail_at_first(slices, images)
    volume = None
    for number, (request, name) in enumerate(slices):
        # Each is freed once it is in the volume, whose pages cost nothing until then.
        image, images[number] = images[number], None
        try:
            frame = interleave(image, header.rows, header.columns, header.samples)
            frame = _as_pydicom_gives(frame, request, header)
        except InputError as error:
            raise blame(error, name) from None
        if volume is None:
            volume = np.empty((len(slices), *header.shape), header.dtype)
        volume[number] = frame
    assert volume is not None
    return volume


def _as_pydicom_gives(frame: NDArray[Any], request: Request, header: SliceFormat) -> NDArray[Any]:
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
