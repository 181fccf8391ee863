"""Writes DICOM files of the kinds that a hospital's archive holds, with pydicom and OpenJPEG."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from openjpeg.utils import encode_array
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


class Kind(NamedTuple):
    syntax: uid.UID
    dtype: str = "i2"
    bits: int = 12
    photometric: str = "MONOCHROME2"
    frames: int = 1
    is_planar: bool = False
    outcome: str = "encoded"


KINDS = {
    "implicit": Kind(uid.ImplicitVRLittleEndian),
    "explicit": Kind(uid.ExplicitVRLittleEndian, "u2", 16),
    "big_endian": Kind(uid.ExplicitVRBigEndian, ">u2"),
    "deflated": Kind(uid.DeflatedExplicitVRLittleEndian, "u1", 8, "MONOCHROME1"),
    "cine": Kind(uid.ImplicitVRLittleEndian, "u1", 8, "RGB", frames=3),
    "planar": Kind(uid.ExplicitVRLittleEndian, "u1", 8, "RGB", is_planar=True),
    "ybr": Kind(uid.ExplicitVRLittleEndian, "u1", 8, "YBR_FULL"),
    "part1": Kind(uid.JPEG2000Lossless, outcome="transcoded"),
    "part1_colour": Kind(uid.JPEG2000Lossless, "u1", 8, "YBR_RCT", 2, outcome="transcoded"),
    "lossy": Kind(uid.JPEG2000, "u1", 8, outcome="transcoded"),
    "dose": Kind(uid.ExplicitVRLittleEndian, "u4", 32, outcome="copied"),
    "rle": Kind(uid.RLELossless, "u1", 8, outcome="copied"),
    "report": Kind(uid.ImplicitVRLittleEndian, frames=0, outcome="copied"),
}


def instance(kind: Kind, seed: int, size: tuple[int, int] = (45, 67)) -> Dataset:
    made, item = Dataset(), Dataset()
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = kind.syntax
    made.SpecificCharacterSet, made.PatientID = "ISO_IR 100", f"Nº {seed}"
    made.SOPClassUID = uid.SecondaryCaptureImageStorage if kind.frames else uid.BasicTextSRStorage
    made.SOPInstanceUID, made.SeriesInstanceUID = f"2.25.{seed + 1}", "2.25.0"
    item.ReferencedSOPInstanceUID, item.ReferencedFrameNumber = "2.25.7", [1, 2]
    made.ReferencedImageSequence = [item, Dataset()]
    made["ReferencedImageSequence"].is_undefined_length = seed % 2 == 0
    made.private_block(0x0019, "a maker", create=True).add_new(1, "LO", "its own words")
    if kind.frames:
        _add_pixels(made, kind, np.random.default_rng(seed), size)
    return made


def _add_pixels(
    made: Dataset, kind: Kind, random: np.random.Generator, size: tuple[int, int]
) -> None:
    is_signed, is_grey = "i" in kind.dtype, kind.photometric.startswith("MONO")
    lowest = -(1 << kind.bits - 1) * is_signed
    shape = (kind.frames, *size) if is_grey else (kind.frames, *size, 3)
    frames = random.integers(lowest, lowest + (1 << kind.bits), shape).astype(kind.dtype)
    made.NumberOfFrames, (made.Rows, made.Columns) = kind.frames, size
    made.SamplesPerPixel, made.PhotometricInterpretation = 1 if is_grey else 3, kind.photometric
    made.BitsAllocated, made.BitsStored = 8 * frames.itemsize, kind.bits
    made.HighBit, made.PixelRepresentation = kind.bits - 1, int(is_signed)
    if is_grey:
        made.add_new("PixelPaddingValue", "SS" if is_signed else "US", max(lowest, -2000))
    else:
        made.PlanarConfiguration = int(kind.is_planar)
    if kind.syntax == uid.RLELossless:
        made.compress(kind.syntax, frames[0], generate_instance_uid=False)
    elif kind.syntax.is_compressed:
        loss = {"compression_ratios": [4]} if kind.syntax == uid.JPEG2000 else {}
        colours = {} if is_grey else {"photometric_interpretation": 1}
        options: dict[str, Any] = {"bits_stored": kind.bits, **loss, **colours}
        made.PixelData = encapsulate([encode_array(frame, **options) for frame in frames])
    else:
        stored = frames.transpose(0, 3, 1, 2) if kind.is_planar else frames
        made.add_new("PixelData", "OW" if frames.itemsize > 1 else "OB", stored.tobytes())


def save(made: Dataset, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, made, enforce_file_format=True)


def write_tree(root: Path, count: int, size: tuple[int, int] = (45, 67)) -> dict[str, Kind]:
    """Return each file's kind by its path in the tree. All folders use the same few names."""
    kinds, written = list(KINDS.values()), {}
    for number in range(count):
        name = f"patient{number // 200}/study{number // 20 % 10}/IM{number % 20}"
        written[name] = kinds[number % len(kinds)]
        save(instance(written[name], number, size), root / name)
    return written
