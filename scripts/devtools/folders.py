"""Times the command on folders of files, beside the library on the same images in memory."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .commands import Command, run
from .peers import LOSSY_STEP, TURNS, Programs, Row, Workload, measure

# The command may take this many times the library's time.
MOST_OVERHEAD = 1.15
# A folder has this many images for each thread, up to the second number.
LARGE_IMAGES, MOST_LARGE_IMAGES, SMALL_IMAGES, MOST_SMALL_IMAGES = 32, 128, 2048, 16_384
FOLDER_TURNS = 2
EXPORTED_FRAMES = 128
MOST_SECONDS = {"npy": 1.2, "png": 3.0}


def _scratch_in_memory() -> tempfile.TemporaryDirectory[str]:
    """Work in memory-backed storage, since a slow disk would hide the command's speed."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)


def _repeated(originals: Path, count: int) -> Path:
    """Return a new folder of links to the files in `originals`, repeated as often as needed."""
    folder, files = Path(tempfile.mkdtemp(dir=originals.parent)), sorted(originals.iterdir())
    for number in range(count):
        file = files[number % len(files)]
        (folder / f"{number:05}{file.suffix}").hardlink_to(file)
    return folder


def _seconds(command: Command, output: Path) -> float:
    """Return the wall time of a whole process. `output` is removed before it starts."""
    start = time.perf_counter()
    run(command)
    seconds = time.perf_counter() - start
    shutil.rmtree(output, ignore_errors=True)
    return seconds


def time_cpu(programs: Programs, folders: Path, workload: Workload, threads: int) -> Iterator[Row]:
    if workload.is_large:
        count = min(LARGE_IMAGES * threads, MOST_LARGE_IMAGES)
    else:
        count = min(SMALL_IMAGES * threads, MOST_SMALL_IMAGES)
    in_a_batch = str(min(workload.cpu_images * threads, workload.gpu_images // 4))
    library: Command = [programs.workloads, folders / workload.name, in_a_batch, "cpu"]
    library = [*library, str(threads), *[LOSSY_STEP] * workload.lossy]
    htscope: Command = [programs.htscope, "--backend", "cpu", "--threads", str(threads)]
    with _scratch_in_memory() as scratch:
        coded, output = Path(scratch, "coded"), Path(scratch, "output")
        shutil.copytree(folders / workload.name, coded)
        jobs: dict[str, Command] = {"decode": ["decode", _repeated(coded, count)]}
        for kind in ("pnm", "npy"):
            run([*htscope, "decode", coded, "-o", Path(scratch, kind), "--format", kind])
            pictures = _repeated(Path(scratch, kind), count)
            rate = ["--qstep", LOSSY_STEP] * workload.lossy
            jobs[f"encode {kind.upper()}"] = ["encode", pictures, "-o", output, *rate]
        turns = [
            (measure(library)[0], {job: _seconds([*htscope, *jobs[job]], output) for job in jobs})
            for _ in range(FOLDER_TURNS)
        ]
    for job, arguments in jobs.items():
        own = min(1e6 * seconds[job] / count for _, seconds in turns)
        in_memory = min(float(line[f"{arguments[0]}_us"]) for line, _ in turns)
        name = f"command: {job}, {threads} thread{'s' * (threads > 1)}"
        yield Row(workload.name, name, own, "library", in_memory, 1 / MOST_OVERHEAD)


def time_export(htscope: Path, folders: Path) -> Iterator[Row]:
    """Time the command with its default flags, as a new user would run it."""
    with _scratch_in_memory() as scratch:
        coded, output = Path(scratch, "coded"), Path(scratch, "output")
        shutil.copytree(folders / "uhd-lossy", coded)
        decode: Command = [htscope, "decode", _repeated(coded, EXPORTED_FRAMES), "-o", output]
        for kind, most in MOST_SECONDS.items():
            turns = (_seconds([*decode, "--format", kind], output) for _ in range(TURNS))
            times = statistics.median(turns), most
            own, bound = (1e6 * seconds / EXPORTED_FRAMES for seconds in times)
            name = f"command: {EXPORTED_FRAMES} frames to {kind.upper()}"
            yield Row("uhd-lossy", name, own, f"{most:g} s in all", bound, 1)
