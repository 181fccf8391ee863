"""Times two Python threads against one, each decoding on one processor. It needs two idle ones.

Usage: threads.py FOLDER
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import htscope

REPEATS = 8
ROUNDS = 7
TARGET = 1.7


def decode_all(files: list[bytes]) -> None:
    for file in files:
        htscope.decode(file, backend="cpu", threads=1)


def images_per_second(pool: ThreadPoolExecutor, threads: int, files: list[bytes]) -> float:
    start = time.perf_counter()
    list(pool.map(decode_all, [files] * threads))
    return threads * len(files) / (time.perf_counter() - start)


def main(folder: str) -> int:
    files = [path.read_bytes() for path in sorted(Path(folder).iterdir())] * REPEATS
    with ThreadPoolExecutor(2) as pool:
        images_per_second(pool, 2, files)
        rounds = [
            [images_per_second(pool, count, files) for count in (1, 2)] for _ in range(ROUNDS)
        ]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"two threads are {two / one:.2f} times as fast as one ({two:.0f} and {one:.0f} images/s)"
    )
    return 0 if two / one >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
