"""DICOM instances whose frames OpenJPEG has coded."""

import numpy as np
import openjpeg
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from support import noise

SERIES = uid.generate_uid()


def instance(frames, bits=None, syntax=uid.JPEG2000Lossless, code=None, **elements):
    first = frames[0]
    bits = bits or 8 * first.itemsize
    code = code or (lambda frame: openjpeg.encode(frame, bits_stored=bits, use_mct=False))
    made = Dataset()
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = syntax
    made.SOPClassUID, made.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
    made.SeriesInstanceUID = SERIES
    made.NumberOfFrames, (made.Rows, made.Columns) = len(frames), first.shape[:2]
    made.SamplesPerPixel = 1 if first.ndim == 2 else 3
    made.PhotometricInterpretation = "MONOCHROME2" if first.ndim == 2 else "RGB"
    if first.ndim == 3:
        made.PlanarConfiguration = 0
    made.BitsAllocated, made.BitsStored, made.HighBit = 8 * first.itemsize, bits, bits - 1
    made.PixelRepresentation = int(first.dtype.kind == "i")
    made.PixelData = encapsulate([code(frame) for frame in frames])
    made["PixelData"].is_undefined_length = True
    made.update(elements)
    return made


def write_series(folder, count=5):
    """Return the volume. Neither the names nor the Instance Numbers follow the positions."""
    volume = noise((count, 40, 48), np.int16, bits=12)
    for number, place in enumerate(np.random.default_rng(1).permutation(count)):
        # The normal of these axes points along -x.
        geometry = {
            "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
            "ImagePositionPatient": [5 - 2.5 * place, 1, number],
        }
        made = instance([volume[place]], 12, InstanceNumber=number, **geometry)
        made.save_as(folder / f"slice{number}", enforce_file_format=True)
    return volume
