"""Decodes slices into one array, with the values that pydicom would give them."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.processing import convert_color_space
from pydicom.pixels.utils import pixel_array

from .._decoder import Decoder, decode
from .._encoder import encode
from .._errors import Error, InputError, blame
from .._keywords import without
from .._native import DeviceArray, Job
from .._options import RunOptions
from .._source import Request, Source, info, name_of
from .samples import check_fits, ict_as_rgb, interleave

MOST_LEVELS = 32
LACKING = ("region", "layers", "frame", "layout")
CONVERTED_COLOURS = ("YBR_ICT", "YBR_FULL", "YBR_FULL_422")


class Uncompressed(NamedTuple):
    source: Any
    """A path or a dataset."""
    frame: int


class Slice(NamedTuple):
    request: Any
    """A `Request`, or `Uncompressed`."""
    name: str
    instance: int
    frame: int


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

    def reduced(self, times: int) -> "SliceFormat":
        if not 0 <= operator.index(times) <= MOST_LEVELS:
            raise InputError(f"reduce={times} is not possible; give 0 to {MOST_LEVELS}")
        return self._replace(rows=-(-self.rows >> times), columns=-(-self.columns >> times))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.bits_allocated not in (1, 8, 16, 32):
            raise InputError(f"Bits Allocated is {self.bits_allocated}; correct the header")
        return np.dtype(f"{'i' if self.signed else 'u'}{-(-self.bits_allocated // 8)}")


def decode_volume(
    slices: Sequence[Slice], header: SliceFormat, options: RunOptions, reduce: int = 0
) -> NDArray[Any]:
    coded = [number for number, each in enumerate(slices) if isinstance(each.request, Request)]
    if len(coded) == len(slices):
        return _decode_coded(slices, header, options, reduce)
    volume = np.empty((len(slices), *header.reduced(reduce).shape), header.dtype)
    if coded:
        volume[coded] = _decode_coded([slices[number] for number in coded], header, options, reduce)
    read_whole = lru_cache(maxsize=1)(pydicom.dcmread)
    for number, each in enumerate(slices):
        if isinstance(each.request, Uncompressed):
            volume[number] = _reduced(*_stored(each, read_whole), reduce, options)
    return volume


def decode_to_device(
    slices: Sequence[Slice], header: SliceFormat, options: RunOptions, reduce: int
) -> DeviceArray:
    """Decode a volume on the GPU. If no slice needs converting, the pixels never visit the host."""
    if all(isinstance(each.request, Request) for each in slices):
        ready, shape = _ready(slices, reduce), (len(slices), *header.reduced(reduce).shape)
        if _is_coded_as_stated(ready[0], header) and header.photometric not in CONVERTED_COLOURS:
            decoder = Decoder._kept({**options})
            volume = decoder._native.new_device_array(shape, header.dtype.name, None)
            if not any(_fill(decoder, ready, volume)):
                return volume
    return upload(decode_volume(slices, header, options, reduce), options)


def upload(volume: NDArray[Any], options: RunOptions) -> DeviceArray:
    native, content = Decoder._kept({**options})._native, volume.reshape(-1).view(np.uint8)
    return native.new_device_array(volume.shape, volume.dtype.name, content)


def _stored(each: Slice, read_whole: Callable[[str], Any]) -> tuple[NDArray[Any], int]:
    """Return an uncompressed slice, and its Bits Stored."""
    source, frame = each.request
    try:
        dataset = Job.current().during(
            "read", lambda: read_whole(source) if isinstance(source, str) else source
        )
        return pixel_array(dataset, index=frame), int(dataset.BitsStored)
    except (MemoryError, OSError):
        raise
    # pydicom's errors about damage are of any class.
    except Exception as error:
        raise InputError(
            f"{each.name}: its pixels cannot be read ({error}); get an intact copy"
        ) from error


def _reduced(frame: NDArray[Any], bits: int, times: int, options: RunOptions) -> NDArray[Any]:
    """Reduce an uncompressed slice through the codec, so that it is filtered like coded slices."""
    if not times:
        return frame
    coded, lowest = (
        encode(frame, levels=times, backend="cpu"),
        -(frame.dtype.kind == "i") << bits - 1,
    )
    reduced: NDArray[Any] = decode(coded, reduce=times, **options)
    return reduced.clip(lowest, lowest + (1 << bits) - 1)


def _ready(slices: Sequence[Slice], reduce: int) -> list[Slice]:
    if reduce:
        slices = [each._replace(request=each.request._replace(reduce=reduce)) for each in slices]
    return [_opened(slices[0]), *slices[1:]]


def _fill(decoder: Decoder, slices: list[Slice], volume: NDArray[Any] | DeviceArray) -> list[Any]:
    """Fill the volume. Return an InputError for each slice that needs a second try, else None.

    Such a slice is usually coded differently from the first. Any other error is raised.
    """
    with without(*LACKING):
        errors = decoder._fill_as_coded([each.request for each in slices], volume)
    _fail_at_first(slices, [None if isinstance(each, InputError) else each for each in errors])
    return errors


def _decode_coded(
    slices: Sequence[Slice], stated: SliceFormat, options: RunOptions, reduce: int
) -> NDArray[Any]:
    header, slices = stated.reduced(reduce), _ready(slices, reduce)
    if not _is_coded_as_stated(slices[0], stated):
        return _decode_and_convert(slices, header, options)
    volume = np.empty((len(slices), *header.shape), header.dtype)
    for number, error in enumerate(_fill(Decoder._kept({**options}), slices, volume)):
        if error is not None:
            volume[number] = _decode_and_convert([slices[number]], header, options)[0]
        elif header.photometric in CONVERTED_COLOURS:
            volume[number] = _as_pydicom_gives(volume[number], slices[number].request, header)
    return volume


def _opened(each: Slice) -> Slice:
    """Return the slice with its file opened. If that fails, decoding it will report why."""
    source = each.request.source
    with suppress(Error, OSError):
        source = source if isinstance(source, Source) else Source(source)
    return each._replace(request=each.request._replace(source=source))


def _is_coded_as_stated(first: Slice, header: SliceFormat) -> bool:
    """Whether the codestream matches the header, so that it can decode straight into the volume."""
    components = []
    if isinstance(first.request.source, Source):
        with suppress(Error):
            components = first.request.source.info["components"]
    stated = (header.rows, header.columns, header.bits_allocated, header.signed)
    return 0 < len(components) == header.samples and all(
        (each["height"], each["width"], _bits_in_memory(each["bit_depth"]), each["signed"])
        == stated
        and not each.get("float")
        for each in components
    )


def _bits_in_memory(bit_depth: int) -> int:
    return next((bits for bits in (8, 16) if bit_depth <= bits), 32)


def _fail_at_first(slices: Sequence[Slice], outcomes: list[Any]) -> None:
    failed = [number for number, each in enumerate(outcomes) if isinstance(each, Exception)]
    Job.current().count(failed=len(failed))
    if failed:
        request, name, *_ = slices[failed[0]]
        raise blame(outcomes[failed[0]], "" if name_of(request.source) else name)


def _decode_and_convert(
    slices: Sequence[Slice], header: SliceFormat, options: RunOptions
) -> NDArray[Any]:
    decoder = Decoder._kept({**options, "layout": "components"})
    with without(*LACKING):
        images = decoder.decode_batch([each.request for each in slices], return_exceptions=True)
    _fail_at_first(slices, images)
    volume = None
    for number, (request, name, *_) in enumerate(slices):
        # Free each image once it is copied. The volume's pages cost nothing until written.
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
