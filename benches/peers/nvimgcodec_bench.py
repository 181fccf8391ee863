#!/usr/bin/env python3
"""Time nvImageCodec's batch call on one folder of codestreams. See README.md."""

import argparse
import ctypes
import itertools
import statistics
import time
from pathlib import Path

from nvidia import nvimgcodec

RUNS = 5


def _driver_in_primary_context() -> ctypes.CDLL:
    """Load the CUDA driver, and make the primary context current on this thread.

    The decoder works in that context, but makes it current only on its own threads.
    """
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    return driver


def microseconds_per_image(files: list[bytes], threads: int) -> float:
    """Time decoding from codestreams in host memory to pixels in device memory."""
    only_gpu = (nvimgcodec.BackendKind.GPU_ONLY, nvimgcodec.BackendKind.HYBRID_CPU_GPU)
    decoder = nvimgcodec.Decoder(max_num_cpu_threads=threads, backends=list(only_gpu))
    unchanged = nvimgcodec.DecodeParams(
        color_spec=nvimgcodec.ColorSpec.UNCHANGED, allow_any_depth=True
    )
    driver, times = _driver_in_primary_context(), []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        images = decoder.decode(files, params=unchanged)
        status = driver.cuCtxSynchronize()
        times.append((time.perf_counter() - start) * 1e6 / len(files))
        if status != 0 or any(image is None for image in images):
            raise SystemExit(f"nvImageCodec did not decode every file (CUDA status {status})")
        del images
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("images_per_run", type=int)
    args = parser.parse_args()
    distinct = [path.read_bytes() for path in sorted(args.folder.iterdir())]
    files = list(itertools.islice(itertools.cycle(distinct), args.images_per_run))
    for threads in (16, 4):
        took = microseconds_per_image(files, threads)
        print(f"workload={args.folder.name} threads={threads} decode_us={took:.1f}", flush=True)


if __name__ == "__main__":
    main()
