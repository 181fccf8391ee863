"""Makes each Python call under caps on its address space and its threads, from none to enough.

`limits.py` fills a folder, and runs this with it, the number of steps, and any names of calls.
Each try is made by a forked child, which prints nothing unless it ends badly.
"""

import hashlib
import os
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

import htscope

from .limits import MEBIBYTE, MOST_MEMORY, MOST_THREADS, SIDE

RESULT, SHORTAGE, FAULT = 0, 1, 2
# Optional threads start only where much memory is free. This is enough for them.
ROOM_FOR_THREADS = 600 * MEBIBYTE
OPTIONS: dict[str, Any] = {"backend": "cpu", "threads": 3}
Call = Callable[[], object]


def _series(frame: bytes, count: int) -> pydicom.Dataset:
    series = pydicom.Dataset()
    series.file_meta = FileMetaDataset()
    series.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    series.NumberOfFrames, series.Rows, series.Columns = count, SIDE, SIDE
    series.SamplesPerPixel, series.PhotometricInterpretation = 1, "MONOCHROME2"
    series.BitsAllocated, series.BitsStored, series.PixelRepresentation = 8, 8, 0
    series.PixelData = encapsulate([frame] * count)
    return series


def calls(folder: Path) -> dict[str, Call]:
    plain, tiles, blocks = (folder / f"{name}.j2c" for name in ("plain", "tiles", "blocks"))
    pixels = np.fromfile(folder / "in.pgm", np.uint8)[-SIDE * SIDE :].reshape(SIDE, SIDE)
    large, series = np.tile(pixels, (3, 2)), _series(plain.read_bytes(), 6)
    return {
        "info": lambda: htscope.info(tiles),
        "decode": lambda: htscope.decode(plain, **OPTIONS),
        "decode-tiles": lambda: htscope.decode(tiles, **OPTIONS),
        "decode-blocks": lambda: htscope.decode(blocks, **OPTIONS),
        "decode-region": lambda: htscope.decode(
            htscope.Source(blocks), region=(100, 100, 900, 900), **OPTIONS
        ),
        "decode_batch": lambda: htscope.decode_batch([plain, tiles] * 4, **OPTIONS),
        "decode_iter": lambda: list(htscope.decode_iter([plain] * 8, **OPTIONS)),
        "read_series": lambda: htscope.read_series(series, **OPTIONS),
        "encode": lambda: htscope.encode(large, **OPTIONS),
        "encode-tiles": lambda: htscope.encode(pixels, tile=(16, 16), plt=True, **OPTIONS),
        "encode-bpp": lambda: htscope.encode(pixels, bpp=3.5, **OPTIONS),
        "encode_batch": lambda: htscope.encode_batch([pixels] * 4, block=(4, 4), **OPTIONS),
        "transcode": lambda: htscope.transcode(blocks, container="jph", block=(8, 8), threads=3),
        "transcode-tiles": lambda: htscope.transcode(tiles, threads=3),
    }


def _digest(result: object) -> str:
    parts: list[Any] = result if isinstance(result, list) else [result]
    buffers = (repr(part).encode() if isinstance(part, dict) else part for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in buffers)).hexdigest()


def _try_here(call: Call, expected: Path, room: int | None, threads: int | None) -> int:
    """The first try has no caps. Every later try that succeeds must give the same result."""
    uncapped = resource.getrlimit(resource.RLIMIT_AS)
    if threads is not None:
        os.environ["THREADS_ALLOWED"] = str(threads)
    if room is not None:
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, uncapped[1]))
    try:
        ending, result = RESULT, call()
    except MemoryError as error:
        ending, result = SHORTAGE, error
    finally:
        resource.setrlimit(resource.RLIMIT_AS, uncapped)
    if ending == SHORTAGE:
        # The thread's cached codecs must still work after the failure.
        os.environ["THREADS_ALLOWED"] = str(MOST_THREADS)
        result = call()
    if not expected.exists():
        expected.write_text(_digest(result))
    if _digest(result) != expected.read_text():
        raise AssertionError("the result differs from the one without caps")
    return ending


def _try(call: Call, expected: Path, room: int | None = None, threads: int | None = None) -> int:
    if (child := os.fork()) == 0:
        ending = FAULT
        try:
            signal.alarm(120)
            ending = _try_here(call, expected, room, threads)
        except BaseException:
            traceback.print_exc(limit=-2)
        finally:
            os._exit(ending)
    ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if ending not in (RESULT, SHORTAGE):
        print(f"  status {ending} with room for {room} bytes and {threads} threads", flush=True)
        return FAULT
    return ending


def sweep(call: Call, expected: Path, steps: int) -> list[int]:
    endings = [_try(call, expected)]
    span = 8 * MEBIBYTE
    while span <= MOST_MEMORY and (ending := _try(call, expected, span)) == SHORTAGE:
        span *= 2
    endings.append(ending if span <= MOST_MEMORY else FAULT)
    endings += [_try(call, expected, span * step // steps) for step in range(steps)]
    for step in range(1, steps // 4 + 1):
        endings.append(_try(call, expected, span + ROOM_FOR_THREADS * step // (steps // 4)))
    return endings + [_try(call, expected, threads=count) for count in range(3)]


def main(folder: Path, steps: int, only: list[str]) -> int:
    warnings.simplefilter("error")
    known, passed = calls(folder), True
    for name in only or known:
        endings = sweep(known[name], folder / f"{name}.digest", steps)
        results, errors, faults = map(endings.count, (RESULT, SHORTAGE, FAULT))
        print(f"{name}: {results} results, {errors} MemoryErrors, {faults} faults", flush=True)
        # If a call succeeds with no memory to spare, the caps had no effect.
        passed &= errors > 0 and not faults
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
