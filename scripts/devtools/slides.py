"""Writes slides, with tifffile and pydicom, from tiles that the caller codes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

Picture = NDArray[np.uint8]
Coder = Callable[[Picture], bytes]

APERIO_YCBCR, APERIO_RGB = 33003, 33005
MICRONS_PER_PIXEL = 0.25
# Rows give Y, Cb and Cr from red, green and blue (T.800 G.2).
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.16875, -0.33126, 0.5], [0.5, -0.41869, -0.08131]])


def as_ycbcr(rgb: Picture) -> Picture:
    converted: Picture = np.rint(rgb @ TO_YCBCR.T + [0, 128, 128]).clip(0, 255).astype(np.uint8)
    return converted


def pyramid(base: Picture, count: int) -> list[Picture]:
    return [base[:: 2**level, :: 2**level] for level in range(count)]


def tiles_of(level: Picture, side: int, code: Coder) -> Iterator[bytes]:
    for y in range(0, level.shape[0], side):
        for x in range(0, level.shape[1], side):
            tile = level[y : y + side, x : x + side]
            padding = [(0, side - length) for length in tile.shape[:2]]
            yield code(
                tile if tile.shape[:2] == (side, side) else np.pad(tile, [*padding, (0, 0)], "edge")
            )


def write_svs(
    path: Path,
    levels: list[Picture],
    side: int,
    code: Coder,
    compression: int = APERIO_RGB,
    icc_profile: bytes | None = None,
    bigtiff: bool = False,
) -> Path:
    """As Aperio does, it puts a thumbnail in strips after the first level."""
    description = f"Aperio Image Library v12\nJ2K|AppMag = 40|MPP = {MICRONS_PER_PIXEL}"
    common: dict[str, Any] = {"photometric": "rgb", "metadata": None, "description": description}
    with tifffile.TiffWriter(path, bigtiff=bigtiff) as file:
        for number, level in enumerate(levels):
            file.write(
                tiles_of(level, side, code),
                shape=level.shape,
                dtype=level.dtype,
                tile=(side, side),
                compression=compression,
                iccprofile=None if number else icc_profile,
                **common,
            )
            if number == 0:
                file.write(levels[-1][:8, :8], **common)
    return path


def write_dicom(
    folder: Path,
    levels: list[Picture],
    side: int,
    code: Coder,
    photometric: str = "RGB",
    icc_profile: bytes | None = None,
    syntax: uid.UID = uid.JPEG2000,
) -> Path:
    """Return the first level's file. The names are not in the order of the levels."""
    folder.mkdir()
    series = uid.generate_uid()
    for number, level in enumerate(levels):
        made, measures, shared, path = Dataset(), Dataset(), Dataset(), Dataset()
        made.file_meta = FileMetaDataset()
        made.file_meta.TransferSyntaxUID = syntax
        made.SOPClassUID = uid.VLWholeSlideMicroscopyImageStorage
        made.SOPInstanceUID, made.SeriesInstanceUID = uid.generate_uid(), series
        first, last = ("DERIVED", "RESAMPLED") if number else ("ORIGINAL", "NONE")
        made.ImageType = [first, "PRIMARY", "VOLUME", last]
        made.DimensionOrganizationType = "TILED_FULL"
        made.TotalPixelMatrixRows, made.TotalPixelMatrixColumns = level.shape[:2]
        made.TotalPixelMatrixFocalPlanes = made.NumberOfOpticalPaths = 1
        made.Rows = made.Columns = side
        made.SamplesPerPixel, made.PlanarConfiguration = 3, 0
        made.PhotometricInterpretation = photometric
        made.BitsAllocated = made.BitsStored = 8 * level.itemsize
        made.HighBit, made.PixelRepresentation = made.BitsStored - 1, 0
        measures.PixelSpacing = [MICRONS_PER_PIXEL * 2**number / 1000] * 2
        shared.PixelMeasuresSequence = [measures]
        made.SharedFunctionalGroupsSequence = [shared]
        if icc_profile:
            path.ICCProfile = icc_profile
        made.OpticalPathSequence = [path]
        frames = list(tiles_of(level, side, code))
        made.NumberOfFrames, made.PixelData = len(frames), encapsulate(frames)
        made.save_as(folder / f"{len(levels) - number}.dcm", enforce_file_format=True)
    return folder / f"{len(levels)}.dcm"
