"""Iterates over 100,000 files, and measures how much the process has grown. Linux only.

Usage: many_files.py
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import htscope

FILES = 100_000
# After this many files, the read-ahead window has been full many times.
WARM_UP_FILES = 10_000
# The growth of the threads' malloc arenas stays below this. A leak of 24 bytes a file exceeds it.
MAX_GROWTH_BYTES = 2 << 20
# glibc's caches of small blocks take up to 240 kB a thread, and fill over a million files or so.
# That would pass for a leak, or hide one.
WITHOUT_THREAD_CACHES = "glibc.malloc.tcache_count=0"
# A file system allows only so many names for one file.
LINKS_PER_FILE = 1000


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def write_files(folder: str) -> None:
    content = htscope.encode(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    for number in range(FILES):
        if offset := number % LINKS_PER_FILE:
            os.link(f"{folder}/{number - offset}.j2c", f"{folder}/{number}.j2c")
        else:
            Path(f"{folder}/{number}.j2c").write_bytes(content)


def growth(folder: str, to_device: bool) -> int:
    paths = (f"{folder}/{number}.j2c" for number in range(FILES))
    images = htscope.decode_iter(paths, to_device=to_device)
    sizes = [resident_bytes() for number, _ in enumerate(images) if number % 1000 == 0]
    warm = WARM_UP_FILES // 1000
    return max(sizes[warm:]) - max(sizes[:warm])


def main() -> int:
    if os.environ.get("GLIBC_TUNABLES") != WITHOUT_THREAD_CACHES:
        env = {**os.environ, "GLIBC_TUNABLES": WITHOUT_THREAD_CACHES}
        os.execve(sys.executable, [sys.executable, __file__], env)
    places = {"host": False, "device": True} if htscope.devices() else {"host": False}
    if "device" not in places:
        print("skipped the images on the device: there is no GPU")
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder)
        grown = {place: growth(folder, to_device) for place, to_device in places.items()}
    figures = ", ".join(f"{place} {count >> 10}" for place, count in grown.items())
    print(f"KiB gained over {FILES:,} files: {figures}")
    return 0 if max(grown.values()) <= MAX_GROWTH_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
