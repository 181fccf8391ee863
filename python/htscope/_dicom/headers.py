"""Finds the files of a series, and reads what their headers say about the slices."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pydicom
from pydicom import Dataset
from pydicom.misc import is_dicom
from pydicom.tag import Tag

from .._errors import InputError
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
# pydicom reads these once for all the files in which they have the same bytes.
SHARED = [*FORMAT, "SeriesInstanceUID", "NumberOfFrames"]
# Each with the count of its numbers.
NUMERIC = {
    "ImageOrientationPatient": 6,
    "ImagePositionPatient": 3,
    "InstanceNumber": 1,
    "RescaleSlope": 1,
    "RescaleIntercept": 1,
}
TAGS = [
    [int(Tag(keyword)) for keyword in keywords]
    for keywords in ([*SHARED, "TransferSyntaxUID"], NUMERIC, FUNCTIONAL_GROUPS)
]


class Instance(NamedTuple):
    name: str
    header: Header
    path: str | None
    """Absolute. A dataset has none."""


def read_instances(given: "Instances") -> list[Instance]:
    is_folder = isinstance(given, str | os.PathLike) and Path(given).is_dir()
    return list(_read_all(_expand(given, is_folder), is_folder))


def damaged_header(name: str) -> InputError:
    return InputError(f"{name}: its DICOM header is damaged; get an intact copy")


def _expand(given: Any, is_folder: bool) -> list[str | Dataset]:
    if is_folder:
        with os.scandir(Path(given)) as entries:
            shown = (it for it in entries if it.name != "DICOMDIR" and not it.name.startswith("."))
            return [*sorted(entry.path for entry in shown if entry.is_file())]
    listed = [given] if isinstance(given, str | os.PathLike | Dataset) else given
    return [each if isinstance(each, Dataset) else os.fspath(each) for each in listed]


def _read_all(listed: list[str | Dataset], is_folder: bool) -> Iterator[Instance]:
    names = [each for each in listed if not isinstance(each, Dataset)]
    summaries = iter(slice_headers(names, *TAGS))
    folder = None if all(map(os.path.isabs, names)) else Path.cwd()
    known: dict[bytes, dict[str, Any]] = {}
    for number, each in enumerate(listed):
        if isinstance(each, Dataset):
            filename = getattr(each, "filename", None)
            name = filename if isinstance(filename, str) else f"dataset {number}"
            yield Instance(name, _checked(each, name), None)
            continue
        path = str(folder / each) if folder else each
        if summary := next(summaries):
            shared, numbers = summary
            if shared not in known:
                whole = _header_of(path, each)
                known[shared] = {keyword: whole.get(keyword) for keyword in SHARED}
            yield Instance(
                each, _with_numbers(known[shared], numbers) or _header_of(path, each), path
            )
        # A damaged slice must fail the series, and not leave a gap in it.
        elif not is_folder or each.lower().endswith(".dcm") or is_dicom(each):
            yield Instance(each, _header_of(path, each), path)


def _with_numbers(shared: dict[str, Any], numbers: list[list[float] | None]) -> Header | None:
    """Return None if an element has too few numbers or too many."""
    header = shared.copy()
    for (keyword, count), own in zip(NUMERIC.items(), numbers, strict=True):
        if own is not None:
            if len(own) != count:
                return None
            header[keyword] = own[0] if count == 1 else own
    return header


def _header_of(path: str, name: str) -> Dataset:
    with Path(path).open("rb") as file:
        try:
            wanted = [*SHARED, *NUMERIC, *FUNCTIONAL_GROUPS]
            header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[*wanted])
            # Values are converted when they are first used, and damage gives errors of any class.
            list(header.file_meta), list(header)
            int(header.get("NumberOfFrames") or 1), float(header.get("InstanceNumber") or 0)
        except MemoryError:
            raise
        except Exception as error:
            raise damaged_header(name) from error
    return _checked(header, name)


def _checked(header: Dataset, name: str) -> Dataset:
    syntax = getattr(header, "file_meta", {}).get("TransferSyntaxUID")
    if syntax not in SYNTAXES:
        cause = f"the transfer syntax {syntax} is not JPEG 2000"
        raise InputError(f"{name}: {cause}; read it with pydicom")
    return header
