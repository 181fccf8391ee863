"""What a part of a large image costs, and how time and memory grow with tiles, pixels and files."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import peers
from .commands import Command, peak_bytes, run
from .peers import Programs
from .timing import claim

LARGE_SIDE = 16_384
LARGE_CODINGS = {
    "lossless": "--precincts 256x256 --plt",
    "lossless-tiled": "--tile 1024x1024 --tlm",
    "lossy": "--qstep 0.02",
    "lossy-tiled": "--qstep 0.02 --tile 1024x1024 --tlm",
}
# In percent of the whole image's.
MOST_OF_WHOLE = {
    "region": {"blocks": 1, "time": 2, "uploaded": 2},
    "reduce_3": {"blocks": 5, "time": 5, "uploaded": 5},
}
MOST_FOR_TEN_TIMES = 12
MOST_FOR_TILES = 2
# Ten times the files may take this much more memory, for their names and for fragmentation.
MOST_FOR_FOLDER = 1.25
ROUNDS = 3


def _judge_part(coding: str, line: peers.Line) -> Iterator[str]:
    part = line["part"]
    for key, most in MOST_OF_WHOLE.get(part, {}).items():
        if (key == "uploaded") != (line["backend"] == "Cuda"):
            continue
        figures = f"{coding}, {part}: {key} {line[key]}"
        # No decoder can upload less than the low subbands, which are a ninth of the lossy files.
        is_possible = not (coding.startswith("lossy") and (part, key) == ("reduce_3", "uploaded"))
        yield claim(float(line[key].rstrip("%")) <= most, figures) if is_possible else figures


class Scaling:
    def __init__(self, programs: Programs, workloads: Path, folder: Path) -> None:
        """`folder` must be new."""
        folder.mkdir()
        self.programs, self.workloads, self.folder = programs, workloads, folder
        self.uhd = folder / "uhd.npy"
        run([programs.htscope, "decode", workloads / "uhd-lossless/000.j2c", "-o", self.uhd])

    def _encode(self, picture: Path, name: str, flags: str = "") -> Path:
        """Return a folder that holds the file, as the peers' programs want one."""
        target = self.folder / name
        command: Command = [self.programs.htscope, "encode", picture, "-o", f"{target}/"]
        run(
            [*command, "--format", "j2c", "--backend", "cpu", "--max-memory", "32G", *flags.split()]
        )
        return target

    def _repeated(self, height: int, width: int) -> Path:
        pixels, target = np.load(self.uhd), self.folder / "repeated.npy"
        times = (-(-height // pixels.shape[0]), -(-width // pixels.shape[1]), 1)
        np.save(target, np.tile(pixels, times)[:height, :width])
        return target

    def _microseconds(self, folder: Path, images: int, backend: str = "cpu") -> float:
        """Return the time per image of one batch, on the GPU or on one thread."""
        threads = "1" if backend == "cpu" else "0"
        command: Command = [self.programs.workloads, folder, str(images), backend, threads]
        return float(peers.measure(command, env=peers.DECODE_ONLY)[-1]["decode_us"])

    def _ratio(self, first: tuple[Path, int], second: tuple[Path, int], backend: str) -> float:
        """Alternate the measurements, since a machine's speed drifts."""
        return statistics.median(
            self._microseconds(*first, backend) / self._microseconds(*second, backend)
            for _ in range(ROUNDS)
        )

    def _peak(self, source: Path) -> int:
        return peak_bytes([self.programs.htscope, "decode", "--backend", "cpu", source])

    def parts(self, regions: Path) -> Iterator[str]:
        picture = self._repeated(LARGE_SIDE, LARGE_SIDE)
        for name, flags in LARGE_CODINGS.items():
            (file,) = self._encode(picture, name, flags).iterdir()
            yield f"{name} has {file.stat().st_size / 1e6:.0f} MB"
            for line in peers.measure([regions, file], first_key="file="):
                yield from _judge_part(name, line)

    def tiles(self, backends: list[str]) -> Iterator[str]:
        whole, tiled, tiny = (
            self._encode(self.uhd, name, flags)
            for name, flags in (("whole", ""), ("256", "--tile 256x256"), ("64", "--tile 64x64"))
        )
        for backend in backends:
            ratio = self._ratio((tiled, 1), (whole, 1), backend)
            yield claim(ratio <= MOST_FOR_TILES, f"256² tiles on {backend}: {ratio:.2f}× the time")
        ratio = self._peak(tiled) / self._peak(whole)
        yield claim(ratio <= MOST_FOR_TILES, f"256² tiles: {ratio:.2f}× the memory")
        if self.programs.openjph:
            theirs = float(peers.measure([self.programs.openjph, tiny, "1", "1"])[0]["decode_us"])
            speed = theirs / self._microseconds(tiny, 1)
            yield claim(speed >= 1, f"64² tiles: {speed:.2f}× OpenJPH's speed")

    def growth(self, backends: list[str]) -> Iterator[str]:
        small = self._encode(self._repeated(1080, 1920), "small")
        large = self._encode(self._repeated(2160, 5 * 1920), "large")
        tiles = self.workloads / "slide-tiles"
        for backend in backends:
            ratios = {
                "pixels": self._ratio((large, 1), (small, 1), backend),
                "images": 10 * self._ratio((tiles, 640), (tiles, 64), backend),
            }
            for what, ratio in ratios.items():
                figures = f"ten times the {what} on {backend}: {ratio:.1f}× the time"
                yield claim(ratio <= MOST_FOR_TEN_TIMES, figures)

    def folders(self) -> Iterator[str]:
        peaks = []
        for count in (500, 5000):
            folder = self.folder / f"{count}-files"
            folder.mkdir()
            for number in range(count):
                (folder / f"{number}.j2c").symlink_to(self.workloads / "slide-tiles/000.j2c")
            peaks.append(self._peak(folder))
        figures = f"500 files peak at {peaks[0] / 1e6:.0f} MB, and 5,000 at {peaks[1] / 1e6:.0f} MB"
        yield claim(peaks[1] <= MOST_FOR_FOLDER * peaks[0], figures)


def check(programs: Programs, regions: Path, workloads: Path, folder: Path) -> list[str]:
    """Return the figures, with a line that starts with HOLDS or MISSES for each claim."""
    has_gpu = peers.has_gpu(programs.htscope)
    backends = ["cpu", "cuda"] if has_gpu else ["cpu"]
    scaling = Scaling(programs, workloads, folder)
    skipped = [] if has_gpu else ["skipped CUDA: there is no GPU"]
    return [
        *skipped,
        *scaling.parts(regions),
        *scaling.tiles(backends),
        *scaling.growth(backends),
        *scaling.folders(),
    ]
