"""Images and series as lazy arrays."""

import os
import pathlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from .._decoder import decode
from .._dicom import require_pydicom
from .._errors import InputError
from .._keywords import without
from .._options import RunOptions, require_run_options
from .._slide import Slide
from .._source import Path, Request, Source

if TYPE_CHECKING:
    from .._dicom import Instances

CHUNK_SIDE = 2048
# The `block_info` of a one-pixel chunk. Decoding it gives the array's type, and detects a request
# that would fail for every chunk.
CORNER = {None: {"array-location": [(0, 1)] * 2}}


class _Axis(NamedTuple):
    """Relates the array's rows or columns to the image's full-resolution pixels."""

    origin: int
    pixels: int
    step: int

    @property
    def first(self) -> int:
        return -(-self.origin // self.step)

    @property
    def length(self) -> int:
        return -(-(self.origin + self.pixels) // self.step) - self.first

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Return the first pixel and the count that give the array's `start:stop`."""
        low, high = ((self.first + edge) * self.step - self.origin for edge in (start, stop))
        return low, min(high, self.pixels) - low


class _File(NamedTuple):
    """A cache key for a file. It has the size and time, so that a changed file is opened again."""

    path: str
    size: int
    modified: int


@lru_cache(maxsize=8)
def _open(file: _File) -> Source:
    """A worker reads a file's headers once for all of its chunks."""
    return Source(file.path)


@lru_cache(maxsize=8)
def _open_slide(file: _File) -> Slide:
    return Slide(file.path)


def _slide_in(file: _File, part: dict[str, Any], level: int | None) -> Slide | None:
    """Return the file as a slide, or None if it is a plain image.

    A DICOM file of one frame counts as an image, unless a level is asked for.
    """
    if level is not None:
        return _open_slide(file)
    with suppress(InputError, IsADirectoryError):
        if part["frame"] is not None or _open(file).info["frames"] == 1:
            return None
    try:
        return _open_slide(file)
    except InputError as error:
        # If the file is not a slide either, opening it as an image gives the better error.
        if error.kind != "unknown_format":
            raise
    return None


def _read_patch(file: _File, level: int, options: RunOptions, block_info: Any = None) -> Any:
    (top, bottom), (left, right) = block_info[None]["array-location"][:2]
    with without("region", "layout"):
        return _open_slide(file).read((left, top, right - left, bottom - top), level, **options)


def _decode_chunk(
    file: _File,
    axes: list[_Axis],
    part: dict[str, Any],
    options: RunOptions,
    block_info: Any = None,
) -> NDArray[Any]:
    rows, columns = block_info[None]["array-location"][:2]
    (x, width), (y, height) = axes[0].span(*columns), axes[1].span(*rows)
    with without("region", "layers", "layout"):
        return decode(Request(_open(file), (x, y, width, height), **part), **options)


def read_image(
    path: Path,
    *,
    chunks: int | tuple[int, int] | None = None,
    reduce: int = 0,
    frame: int | None = None,
    level: int | None = None,
    **options: Unpack[RunOptions],
) -> da.Array:
    """Return an image or a slide as a lazy array of (height, width[, channels]).

    Each chunk is decoded as a region. `chunks` is a chunk's side, or (rows, columns). The default
    is about 2,048, in whole tiles. `reduce` and `frame` are as for `Request`, `level` is as for
    `Slide.read`, and the options are as for `Decoder`.
    """
    require_run_options(options)
    status, part = pathlib.Path(path).stat(), {"reduce": reduce, "frame": frame}
    file = _File(os.fspath(pathlib.Path(path).absolute()), status.st_size, status.st_mtime_ns)
    if slide := _slide_in(file, part, level):
        if reduce or frame is not None:
            raise InputError(f"{path}: a slide takes neither reduce nor frame; give a level")
        read = partial(_read_patch, file, level or 0, options)
        corner, (width, height, tile_size, _) = read(CORNER), slide.levels[level or 0]
        return _lazy(read, corner, (width, height), tile_size, chunks)
    found = _open(file).info
    if len({(*each["subsampling"], each["signed"]) for each in found["components"]}) > 1:
        remedy = 'ask for its regions with htscope.decode(layout="components")'
        raise InputError(f"{path}: its components differ in size or sign; {remedy}")
    sides, steps = (found["width"], found["height"]), found["components"][0]["subsampling"]
    axes = [_Axis(found["origin"][at], sides[at], steps[at] << max(reduce, 0)) for at in (0, 1)]
    read = partial(_decode_chunk, file, axes, part, options)
    tiles = [max(side // axis.step, 1) for side, axis in zip(found["tile_size"], axes, strict=True)]
    return _lazy(read, read(CORNER), [axis.length for axis in axes], tiles, chunks)


def _lazy(
    read: Callable[..., Any],
    corner: NDArray[Any],
    size: Sequence[int],
    tile_size: Sequence[int],
    chunks: int | tuple[int, int] | None,
) -> da.Array:
    if chunks is None:
        width, height = (CHUNK_SIDE // side * side or CHUNK_SIDE for side in tile_size)
        chunks = height, width
    wanted = (chunks, chunks) if isinstance(chunks, int) else chunks
    shape = (size[1], size[0], *corner.shape[2:])
    image: da.Array = da.map_blocks(
        read,
        chunks=da.core.normalize_chunks((*wanted, *corner.shape[2:]), shape),
        meta=np.empty((0,) * corner.ndim, corner.dtype),
    )
    return image


def read_series(
    instances: "Instances",
    *,
    chunks: int = 32,
    sort: bool = True,
    reduce: int = 0,
    **options: Unpack[RunOptions],
) -> da.Array:
    """Return what `htscope.read_series` would, as a lazy array with `chunks` slices in a batch.

    The headers are read and checked immediately.
    """
    require_pydicom()
    from .._dicom.series import list_slices
    from .._dicom.volume import decode_volume

    require_run_options(options)
    if chunks < 1:
        raise InputError(f"chunks={chunks} is not possible; give 1 or more slices")
    _, slices, header = list_slices(instances, sort)

    def lazy(batch: list[Any]) -> Any:
        task = dask.delayed(partial(decode_volume, batch, header, options, reduce))()
        return da.from_delayed(task, (len(batch), *header.reduced(reduce).shape), header.dtype)

    batches = [slices[first : first + chunks] for first in range(0, len(slices), chunks)]
    volume: da.Array = da.concatenate([lazy(batch) for batch in batches])
    return volume
