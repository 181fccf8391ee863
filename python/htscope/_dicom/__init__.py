"""DICOM through pydicom 3, which is imported only when one of these is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import NDArray

from .._native import Job
from .._options import RunOptions, require_run_options
from .._profile import run_job
from .._source import Path

if TYPE_CHECKING:
    from pydicom import Dataset

    Instances = Path | Dataset | Iterable[Path | Dataset]


def require_pydicom() -> None:
    try:
        import pydicom.pixels.decoders  # noqa: F401
    except ImportError as error:
        raise ImportError("this needs pydicom 3: pip install 'htscope[dicom]'") from error


def register_pydicom(**options: Unpack[RunOptions]) -> None:
    """Add the decoding plug-in "htscope" to pydicom, for the five JPEG 2000 transfer syntaxes.

    pydicom tries plug-ins in the order of their registration, so ask for it with
    `decoding_plugin="htscope"`. The options are `Decoder`'s; a later call replaces them.
    """
    require_pydicom()
    require_run_options(options)
    from . import plugin

    plugin.register(options)


def read_series(
    instances: "Instances", *, sort: bool = True, **options: Unpack[RunOptions]
) -> NDArray[Any]:
    """Decode a DICOM series as one batch, into an array of (slices, rows, columns[, samples]).

    `instances` is a folder, one file, or a list of files or pydicom datasets. Each slice is what
    pydicom's `pixel_array` gives: stored values, with no rescaling. Slices go by their position
    along their normal, or else by their Instance Number. The frames of an enhanced file go by
    position too if each has its own, and otherwise stay in their order. With `sort=False` files
    and frames stay as given, and may be of several series. The options are `Decoder`'s.
    """
    require_run_options(options)
    return run_job("read_series", lambda job: _read_series(instances, sort, options, job))


def _import_series_modules() -> None:
    """The first time, this takes longer than reading a small series."""
    require_pydicom()
    from . import series, volume  # noqa: F401


def _read_series(instances: "Instances", sort: bool, options: RunOptions, job: Job) -> NDArray[Any]:
    job.during("start", _import_series_modules)
    from .series import list_slices
    from .volume import decode_volume

    slices, header = job.during("read", lambda: list_slices(instances, sort))
    return job.during("convert", lambda: decode_volume(slices, header, options))
