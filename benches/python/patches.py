"""Times random patches of three slides, against OpenSlide on one thread without its cache.

Usage: patches.py FOLDER

FOLDER has Part 1 tiles of 256x256 in `rgb/`, and the same as YCbCr 4:2:2 in `ycbcr/`. The script
needs `scripts/` on its path, and tifffile, pydicom and OpenSlide.
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openslide

import htscope
from devtools import slides

TILE, PATCH = 256, 224
# Enough tiles that the patches of a batch seldom share one.
TILES_ACROSS = 160
RUNS, PATCHES_ON_CPU, PATCHES_ON_GPU = 7, 64, 512
LEAST_ON_CPU, LEAST_ON_GPU = 2, 50

Region = tuple[int, int, int, int]


def write_slides(tiles: Path, folder: Path) -> Iterator[tuple[str, Path, int]]:
    """Yield each slide's name, its path, and how far its samples may differ from OpenSlide's."""

    def repeating(kind: str) -> slides.Coder:
        coded = itertools.cycle([path.read_bytes() for path in sorted((tiles / kind).iterdir())])
        return lambda _: next(coded)

    levels = [np.broadcast_to(np.uint8(0), (TILE * TILES_ACROSS,) * 2 + (3,))]
    svs = folder / "slide.svs"
    yield "33003", slides.write_svs(svs, levels, TILE, repeating("ycbcr"), slides.APERIO_YCBCR), 3
    yield "33005", slides.write_svs(svs, levels, TILE, repeating("rgb")), 1
    yield (
        "DICOM",
        slides.write_dicom(folder / "dicom", levels, TILE, repeating("rgb"), "YBR_ICT"),
        1,
    )


def random_regions(count: int, seed: int) -> list[Region]:
    corners = np.random.default_rng(seed).integers(TILE * TILES_ACROSS - PATCH, size=(count, 2))
    return [(x, y, PATCH, PATCH) for x, y in corners.tolist()]


def microseconds(*ways: tuple[Callable[[list[Region]], object], int]) -> list[float]:
    """Return the median time per patch of each way of reading, given with its patches per run.

    The ways take turns, with new patches in each run.
    """
    times: list[list[float]] = [[] for _ in ways]
    for run in range(1 + RUNS):
        for (read, count), own in zip(ways, times, strict=True):
            regions, start = random_regions(count, run), time.perf_counter()
            patches = read(regions)
            own.append((time.perf_counter() - start) * 1e6 / count)
            del patches
    return [statistics.median(own[1:]) for own in times]


def is_fast_enough(name: str, path: Path, tolerance: int, has_gpu: bool) -> bool:
    ours, theirs = htscope.Slide(path), openslide.OpenSlide(path)
    theirs.set_cache(openslide.OpenSlideCache(0))

    def by_openslide(regions: list[Region]) -> list[Any]:
        return [theirs.read_region((x, y), 0, (PATCH, PATCH)) for x, y, _, _ in regions]

    def on_one_thread(regions: list[Region]) -> list[Any]:
        return [ours.read(region, backend="cpu", threads=1) for region in regions]

    def on_gpu(regions: list[Region]) -> list[Any]:
        return ours.read_batch(regions, backend="cuda")

    def to_gpu(regions: list[Region]) -> list[Any]:
        return ours.read_batch(regions, backend="cuda", to_device=True)

    ways = [("one thread", on_one_thread, PATCHES_ON_CPU, LEAST_ON_CPU)]
    if has_gpu:
        ways += [("GPU to host", on_gpu, PATCHES_ON_GPU, LEAST_ON_GPU)]
        ways += [("GPU to GPU", to_gpu, PATCHES_ON_GPU, LEAST_ON_GPU)]
    regions = random_regions(16, seed=RUNS + 1)
    expected = np.array(by_openslide(regions), int)[..., :3]
    for _, read, _, _ in ways:
        patches = [it if isinstance(it, np.ndarray) else it.to_host() for it in read(regions)]
        assert np.abs(patches - expected).max() <= tolerance
    peer, *own = microseconds((by_openslide, PATCHES_ON_CPU), *(way[1:3] for way in ways))
    figures = (f"{way[0]} {us:.1f} ({peer / us:.1f}x)" for way, us in zip(ways, own, strict=True))
    print(f"{name}: OpenSlide {peer:.0f} µs a patch, {', '.join(figures)}")
    return all(peer / us >= way[3] for way, us in zip(ways, own, strict=True))


def main() -> int:
    try:
        has_gpu = bool(htscope.devices())
    except htscope.CudaError:
        has_gpu = False
    with tempfile.TemporaryDirectory() as folder:
        written = write_slides(Path(sys.argv[1]), Path(folder))
        verdicts = [is_fast_enough(*slide, has_gpu) for slide in written]
    on_gpu = f"{LEAST_ON_GPU}x on the GPU" if has_gpu else "there is no GPU to time"
    print(f"{sum(verdicts)} of {len(verdicts)} slides reach {LEAST_ON_CPU}x on a thread; {on_gpu}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
