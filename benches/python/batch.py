"""Times a batch of 1,024 images to the GPU from Python, against the same from Rust.

Usage: batch.py FOLDER WORKLOADS_BENCH
"""

import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import htscope

IMAGES = 1024
RUNS = 5
# A shared host's speed drifts, so the two sides take turns.
ROUNDS = 5
TARGET = 0.8


def from_rust(folder: str, bench: str) -> float:
    env = {**os.environ, "HTSCOPE_BENCH_ONLY": "decode"}
    output = subprocess.check_output([bench, folder, str(IMAGES), "cuda", "0"], env=env, text=True)
    return float(re.findall(r"mode=throughput .* decode_us=(\S+)", output)[0])


def from_python(files: list[bytes]) -> float:
    """Time it as the Rust bench does: planar, warm, and freeing the images off the clock."""
    decoder, times = htscope.Decoder(backend="cuda", layout="planar"), []
    batch, images = (
        list(itertools.islice(itertools.cycle(files), IMAGES)),
        list[htscope.DeviceArray](),
    )
    for _ in range(1 + RUNS):
        images.clear()
        start = time.perf_counter()
        images = decoder.decode_batch(batch, to_device=True)
        times.append((time.perf_counter() - start) * 1e6 / IMAGES)
    expected = htscope.decode_batch(files, backend="cpu", layout="planar")
    for image, pixels in zip(images, itertools.cycle(expected)):
        np.testing.assert_array_equal(image.to_host(), pixels)
    return statistics.median(times[1:])


def main(folder: str, bench: str) -> int:
    files = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    rounds = [(from_rust(folder, bench), from_python(files)) for _ in range(ROUNDS)]
    print("µs per image, Rust and Python:", *(f"{one:.1f} {other:.1f}," for one, other in rounds))
    rust, python = map(statistics.median, zip(*rounds, strict=True))
    print(f"a batch has {rust / python:.0%} of Rust's throughput ({python:.1f} and {rust:.1f} µs)")
    return 0 if rust / python >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
