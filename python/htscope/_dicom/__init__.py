"""DICOM through pydicom 3, which is imported only when one of these is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from .._decoder import DeviceImage, HostImage
from .._native import Job
from .._options import MigrateOptions, RunOptions, require_run_options
from .._profile import run_job
from .._source import Path

if TYPE_CHECKING:
    from pydicom import Dataset

    Instances = Path | Dataset | Iterable[Path | Dataset]


class Geometry(NamedTuple):
    """Where a volume lies in the patient. A value that the headers lack or disagree on is None."""

    spacing: tuple[float | None, float | None, float | None]
    """The millimetres between slices, between rows and between columns."""
    affine: NDArray[np.float64] | None
    """Maps (slice, row, column, 1) to the patient's (left, posterior, superior, 1), in mm."""
    order: list[tuple[Any, int]]
    """For each slice, its path or dataset, and its frame number there."""


def require_pydicom() -> None:
    try:
        import pydicom.pixels.decoders  # noqa: F401
    except ImportError as error:
        raise ImportError("this needs pydicom 3: pip install 'htscope[dicom]'") from error


def register_pydicom(*, default: bool = False, **options: Unpack[RunOptions]) -> None:
    """Add the decoding plug-in "htscope" to pydicom, for the five JPEG 2000 transfer syntaxes.

    With `default=True` pydicom tries it first, so `Dataset.pixel_array` and libraries such as
    highdicom use it. Otherwise it comes last, and `decoding_plugin="htscope"` asks for it. The
    options are as for `Decoder`. A later call replaces the settings of an earlier one.
    """
    require_pydicom()
    require_run_options(options)
    from . import plugin

    plugin.register(default, options)


def encode_dataset(dataset: "Dataset", **options: Unpack[MigrateOptions]) -> "Dataset":
    """Return a new dataset with the same pixels as HTJ2K, as `htscope migrate` would write it.

    Uncompressed pixels are encoded without loss, and JPEG 2000 is transcoded. The result is decoded
    and compared with the source. `progressive=True` asks for the transfer syntax .202, and the
    other options are as for `Decoder`.
    """
    require_pydicom()
    from .encoding import recode

    return run_job("encode_dataset", lambda job: recode(dataset, options, job))


@overload
def read_series(
    instances: "Instances",
    *,
    sort: bool = True,
    rescale: bool = False,
    reduce: int = 0,
    to_device: Literal[False] = False,
    geometry: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> NDArray[Any]: ...
@overload
def read_series(
    instances: "Instances",
    *,
    sort: bool = True,
    rescale: bool = False,
    reduce: int = 0,
    to_device: bool,
    geometry: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> DeviceImage: ...
@overload
def read_series(
    instances: "Instances",
    *,
    sort: bool = True,
    rescale: bool = False,
    reduce: int = 0,
    to_device: bool = False,
    geometry: Literal[True],
    **options: Unpack[RunOptions],
) -> tuple[HostImage | DeviceImage, Geometry]: ...
def read_series(
    instances: "Instances",
    *,
    sort: bool = True,
    rescale: bool = False,
    reduce: int = 0,
    to_device: bool = False,
    geometry: bool = False,
    **options: Unpack[RunOptions],
) -> Any:
    """Decode a DICOM series as one batch, into an array of (slices, rows, columns[, samples]).

    `instances` is a folder, one file, or a list of files or pydicom datasets. Each slice is what
    pydicom's `pixel_array` gives. Slices are sorted by their position along their normal, or else
    by Instance Number. The frames of an enhanced file are sorted by position too if each has a
    distinct one, and otherwise stay in their order. Objects without pixels are left out, with a
    warning.

    Arguments:
        sort: with False, files and frames stay as given, and may be of several series.
        rescale: give float32 in the modality's units, such as Hounsfield's, not stored values.
        reduce: halve the rows and columns this many times.
        to_device: give a `DeviceArray`.
        geometry: give the volume and its `Geometry`.
        options: as for `Decoder`.
    """
    require_run_options(options)

    def read(job: Job) -> Any:
        job.during("start", _import_series_modules)
        from .geometry import geometry_of, rescaled
        from .series import list_slices
        from .volume import decode_to_device, decode_volume, upload

        found, slices, header = job.during(
            "read", lambda: list_slices(instances, sort, rescale, geometry)
        )

        def convert() -> Any:
            if to_device and not rescale:
                return decode_to_device(slices, header, options, reduce)
            volume = decode_volume(slices, header, options, reduce)
            volume = rescaled(volume, found, slices) if rescale else volume
            return upload(volume, options) if to_device else volume

        volume = job.during("convert", convert)
        return (volume, geometry_of(found, slices, reduce)) if geometry else volume

    return run_job("read_series", read)


def _import_series_modules() -> None:
    """Import what `read_series` needs, which at first takes longer than reading a small series."""
    require_pydicom()
    from . import geometry, series, volume  # noqa: F401
