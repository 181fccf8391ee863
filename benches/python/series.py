"""Times `read_series` on a folder of CT slices, against `decode_batch` of the same files.

Usage: series.py FOLDER_OF_CODESTREAMS
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

import htscope

SLICES = 512
RUNS = 9
MOST_TIMES_AS_LONG = 1.5
Backend = Literal["cpu", "auto"]
BACKENDS: tuple[Backend, ...] = ("cpu", "auto")


def write_slice(path: Path, codestream: bytes, number: int) -> None:
    described, made = htscope.info(codestream), Dataset()
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    made.SOPClassUID, made.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
    made.SeriesInstanceUID, made.InstanceNumber = "2.25.1", number + 1
    made.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    made.ImagePositionPatient = [-250, -250, 0.625 * number]
    made.RescaleSlope, made.RescaleIntercept = 1, -1024
    made.Rows, made.Columns, made.SamplesPerPixel = described["height"], described["width"], 1
    made.BitsAllocated, made.BitsStored, made.HighBit, made.PixelRepresentation = 16, 16, 15, 1
    made.PhotometricInterpretation = "MONOCHROME2"
    # A real scanner writes about this many further elements.
    private = made.private_block(0x0019, "bench", create=True)
    for element in range(150):
        private.add_new(element, "LO", "0123456789")
    made.PixelData = encapsulate([codestream])
    made.save_as(path, enforce_file_format=True)


def microseconds(*calls: Callable[[], object]) -> list[float]:
    """Return each call's median time per slice.

    The calls take turns. Each result is dropped after its clock has stopped.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + RUNS):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            result = call()
            own.append((time.perf_counter() - start) * 1e6 / SLICES)
            del result
    return [statistics.median(own[1:]) for own in times]


def is_fast_enough(folder: str, files: list[str], backend: Backend) -> bool:
    volume = htscope.read_series(folder, backend=backend)
    np.testing.assert_array_equal(volume, htscope.decode_batch(files, backend=backend))
    series, batch = microseconds(
        lambda: htscope.read_series(folder, backend=backend),
        lambda: htscope.decode_batch(files, backend=backend),
    )
    print(
        f"{backend}: read_series {series:.1f} µs a slice, decode_batch {batch:.1f}: "
        f"{series / batch:.2f} times as long, where {MOST_TIMES_AS_LONG} is allowed"
    )
    return series <= MOST_TIMES_AS_LONG * batch


def main(originals: str) -> int:
    codestreams = itertools.cycle(map(Path.read_bytes, sorted(Path(originals).iterdir())))
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number:04}" for number in range(SLICES)]
        for number, file in enumerate(files):
            write_slice(Path(file), next(codestreams), number)
        outcomes = [is_fast_enough(folder, files, backend) for backend in BACKENDS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
