"""Finds the files of a series, and reads what their headers say about the slices."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pydicom
from pydicom import Dataset
from pydicom.misc import is_dicom
from pydicom.tag import Tag
from pydicom.uid import UID, UncompressedTransferSyntaxes

from .._errors import InputError, warn
from .._native import slice_headers
from .plugin import SYNTAXES
from .positions import FUNCTIONAL_GROUPS, Header

if TYPE_CHECKING:
    from . import Instances

# In the order of a SliceFormat.
FORMAT = [
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "BitsAllocated",
    "PixelRepresentation",
    "PhotometricInterpretation",
]
# pydicom parses these elements once for all files in which they have the same bytes.
SHARED = [*FORMAT, "SeriesInstanceUID", "NumberOfFrames"]
# The numeric elements, each with how many numbers it has.
NUMERIC = {
    "ImageOrientationPatient": 6,
    "ImagePositionPatient": 3,
    "InstanceNumber": 1,
    "RescaleSlope": 1,
    "RescaleIntercept": 1,
}
# These are read only for a caller who wants the geometry, or rescaled values.
MEASURES = ["PixelSpacing", "SpacingBetweenSlices", "SliceThickness"]
TABLES = ["ModalityLUTSequence"]


class Instance(NamedTuple):
    name: str
    header: Header
    path: str | None
    """The absolute path, or None for a dataset."""
    is_coded: bool
    """Whether its pixels are JPEG 2000. Otherwise they are uncompressed."""
    number: int
    """Its place in the list of all instances."""

    @property
    def given(self) -> Any:
        return self.header if self.path is None else Path(self.name)


def read_instances(given: "Instances", wants_details: bool) -> list[Instance]:
    is_folder = isinstance(given, str | os.PathLike) and Path(given).is_dir()
    instances: list[Instance] = []
    without_pixels = []
    for name, header, path in _read_all(_expand(given, is_folder), is_folder, wants_details):
        if header is None:
            without_pixels.append(name)
        else:
            instances.append(Instance(name, header, path, _is_coded(header, name), len(instances)))
    if without_pixels:
        more = f", and {len(without_pixels) - 1} more" if len(without_pixels) > 1 else ""
        warn(f"left out what has no pixels: {without_pixels[0]}{more}")
    return instances


def damaged_header(name: str) -> InputError:
    return InputError(f"{name}: its DICOM header is damaged; get an intact copy")


def _expand(given: Any, is_folder: bool) -> list[str | Dataset]:
    if is_folder:
        with os.scandir(Path(given)) as entries:
            shown = (it for it in entries if it.name != "DICOMDIR" and not it.name.startswith("."))
            return [*sorted(entry.path for entry in shown if entry.is_file())]
    listed = [given] if isinstance(given, str | os.PathLike | Dataset) else given
    return [each if isinstance(each, Dataset) else os.fspath(each) for each in listed]


def _read_all(
    listed: list[str | Dataset], is_folder: bool, wants_details: bool
) -> Iterator[tuple[str, Header | None, str | None]]:
    """Yield each instance's name, header and path. One without pixels has no header."""
    names = [each for each in listed if not isinstance(each, Dataset)]
    shared_keywords = [*SHARED, *(MEASURES if wants_details else [])]
    unusual = [*FUNCTIONAL_GROUPS, *(TABLES if wants_details else [])]
    groups = [*shared_keywords, "TransferSyntaxUID"], list(NUMERIC), unusual
    summaries = iter(slice_headers(names, *([int(Tag(it)) for it in group] for group in groups)))
    wanted = [*shared_keywords, *NUMERIC, *unusual, "SOPClassUID", "SOPInstanceUID"]
    folder = None if all(map(os.path.isabs, names)) else Path.cwd()
    known: dict[bytes, dict[str, Any]] = {}
    for number, each in enumerate(listed):
        if isinstance(each, Dataset):
            filename = getattr(each, "filename", None)
            name = filename if isinstance(filename, str) else f"dataset {number}"
            yield name, each if "PixelData" in each or _is_of_image_class(each) else None, None
            continue
        path, header = str(folder / each) if folder else each, None
        if summary := next(summaries):
            shared, numbers = summary
            if shared not in known:
                whole = _header_of(path, each, wanted)
                if whole is not None and _is_coded(whole, each):
                    known[shared] = {keyword: whole.get(keyword) for keyword in shared_keywords}
            header = _with_numbers(known[shared], numbers) if shared in known else None
        # A damaged slice must fail the series, and not leave a gap in it.
        elif is_folder and not each.lower().endswith(".dcm") and not is_dicom(each):
            continue
        yield each, header or _header_of(path, each, wanted), path


def _with_numbers(shared: dict[str, Any], numbers: list[list[float] | None]) -> Header | None:
    """Add a file's own numbers to the shared header, or return None if a count is wrong."""
    header = shared.copy()
    for (keyword, count), own in zip(NUMERIC.items(), numbers, strict=True):
        if own is not None:
            if len(own) != count:
                return None
            header[keyword] = own[0] if count == 1 else own
    return header


def _header_of(path: str, name: str, wanted: list[str]) -> Dataset | None:
    """Read a file's header. Return None for an object without pixels, such as a report."""
    with Path(path).open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[*wanted])
            # Values are converted when they are first used, and damage gives errors of any class.
            list(header.file_meta), list(header)
            int(header.get("NumberOfFrames") or 1), float(header.get("InstanceNumber") or 0)
            # A file that ends before SOP Instance UID may have only part of its SOP Class UID.
            is_cut = "SOPInstanceUID" not in header
            is_image = bool(file.read(1)) or is_cut or _is_of_image_class(header)
        except MemoryError:
            raise
        except Exception as error:
            raise damaged_header(name) from error
    return header if is_image else None


def _is_of_image_class(header: Dataset) -> bool:
    """Whether the object should have pixels. If it lacks them it is damaged, and not skipped."""
    meta = getattr(header, "file_meta", {})
    sop_class = header.get("SOPClassUID") or meta.get("MediaStorageSOPClassUID")
    if not isinstance(sop_class, UID):
        return "Rows" in header
    return "Image" in sop_class.name or "Rows" in header and "Spectroscopy" not in sop_class.name


def _is_coded(header: Header, name: str) -> bool:
    """Whether the pixels are JPEG 2000. Only such files have their headers kept as dicts."""
    syntax = getattr(header, "file_meta", {}).get("TransferSyntaxUID")
    if isinstance(header, dict) or syntax in SYNTAXES:
        return True
    if syntax not in UncompressedTransferSyntaxes:
        cause = f"the transfer syntax {syntax} is neither JPEG 2000 nor uncompressed"
        raise InputError(f"{name}: {cause}; read it with pydicom")
    return False
