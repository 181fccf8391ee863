"""Makes each kind of call 100,000 times, and measures how much the process has grown. Linux only.

Usage: leaks.py
"""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import htscope

CALLS = 100_000
WARM_UP_CALLS = 2_000
# If every call leaked even the smallest allocation, the growth would be three times this.
MAX_GROWTH_BYTES = 512 << 10
MAX_DEVICE_ADDRESSES = 4

IMAGE = np.arange(16 * 16 * 3).astype(np.uint8).reshape(16, 16, 3)
FILE = htscope.encode(IMAGE, levels=1)
addresses: set[int] = set()


def failing() -> None:
    htscope.decode_batch([FILE[:-30], "no such file"], return_exceptions=True)


def profiled() -> None:
    with htscope.profile():
        htscope.decode(bytearray(FILE))


def through_the_device() -> None:
    image = htscope.decode(FILE, to_device=True)
    addresses.add(image.ptr)
    htscope.encode(image, levels=1)


KINDS: dict[str, Callable[[], object]] = {
    "decode": lambda: htscope.decode(FILE),
    "encode": lambda: htscope.encode(IMAGE, levels=1),
    "region": lambda: htscope.decode(htscope.Source(memoryview(FILE)), region=(1, 2, 3, 4)),
    "failing": failing,
    "profiled": profiled,
    "device": through_the_device,
}


def resident_bytes_after(calls: int, kind: str) -> int:
    for _ in range(calls):
        KINDS[kind]()
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(kind: str) -> int:
    before = resident_bytes_after(WARM_UP_CALLS, kind)
    grown = resident_bytes_after(CALLS, kind) - before
    if len(addresses) > MAX_DEVICE_ADDRESSES:
        raise RuntimeError(f"the images had {len(addresses)} device addresses, so some were lost")
    return grown


def main() -> int:
    kinds = [kind for kind in KINDS if kind != "device" or htscope.devices()]
    if "device" not in kinds:
        print("skipped the calls on the device: there is no GPU")
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=spawning, max_tasks_per_child=1) as pool:
        grown = dict(zip(kinds, pool.map(growth, kinds), strict=True))
    figures = ", ".join(f"{kind} {count >> 10}" for kind, count in grown.items())
    print(f"KiB gained in {CALLS:,} calls: {figures}")
    return 0 if max(grown.values()) <= MAX_GROWTH_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
