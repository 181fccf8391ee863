"""Decodes 500 regions of one 4 MB path as a batch, and measures the peak memory. Linux only.

Usage: shared_file.py
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

import htscope

REQUESTS = 500
# Noise of this size codes to 4.0 MB. From 4 MiB on, a file would be mapped and not read.
SIDE = 1880
PATCH = 64
MAX_PEAK_BYTES = 200_000_000


def main() -> int:
    random = np.random.default_rng(0)
    corners = random.integers(0, SIDE - PATCH, (REQUESTS, 2)).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "noise.j2c")
        image = random.integers(0, 256, (SIDE, SIDE), np.uint8)
        size = path.write_bytes(htscope.encode(image, backend="cpu"))
        requests = [htscope.Request(path, (x, y, PATCH, PATCH)) for x, y in corners]
        htscope.decode_batch(requests, backend="cpu")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    print(f"{REQUESTS} requests of one path of {size / 1e6:.2f} MB peak at {peak / 1e6:.0f} MB")
    return 0 if peak <= MAX_PEAK_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
