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
# A folder is this much work for each thread, within these counts of times `Workload.cpu_images`.
ROUNDS_PER_THREAD, MOST_LARGE_IMAGES = 8, 128
EXPORTED_FRAMES = 128
MOST_SECONDS = {"npy": 1.2, "png": 3.0}


def _scratch_in_memory() -> tempfile.TemporaryDirectory[str]:
    """A disk's speed would hide the command's."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)


def _repeated(originals: Path, count: int) -> Path:
    """Return a new folder with so many names for the files in `originals`."""
    folder, files = Path(tempfile.mkdtemp(dir=originals.parent)), sorted(originals.iterdir())
    for number in range(count):
        file = files[number % len(files)]
        (folder / f"{number:05}{file.suffix}").hardlink_to(file)
    return folder


def _seconds(command: Command, output: Path) -> float:
    """Return the median time of a whole process, which finds no `output` at its start."""
    times = []
    for _ in range(TURNS):
        start = time.perf_counter()
        run(command)
        times.append(time.perf_counter() - start)
        shutil.rmtree(output, ignore_errors=True)
    return statistics.median(times)


def time_cpu(programs: Programs, folders: Path, workload: Workload, threads: int) -> Iterator[Row]:
    htscope, bench = programs.htscope, programs.workloads
    count = workload.cpu_images * ROUNDS_PER_THREAD * threads * (1 if workload.is_large else 2)
    count = min(count, MOST_LARGE_IMAGES) if workload.is_large else count
    in_a_batch = str(min(count, workload.cpu_images * threads, workload.gpu_images // 4))
    step = [LOSSY_STEP] * workload.lossy
    library = measure([bench, folders / workload.name, in_a_batch, "cpu", str(threads), *step])[0]
    flags = ["--backend", "cpu", "--threads", str(threads)]
    with _scratch_in_memory() as scratch:
        coded, output = Path(scratch, "coded"), Path(scratch, "output")
        shutil.copytree(folders / workload.name, coded)
        jobs: dict[str, Command] = {"decode": ["decode", _repeated(coded, count)]}
        for kind in ("pnm", "npy"):
            run([htscope, "decode", coded, "-o", Path(scratch, kind), "--format", kind, *flags])
            pictures = _repeated(Path(scratch, kind), count)
            rate = ["--qstep", LOSSY_STEP] * workload.lossy
            jobs[f"encode {kind.upper()}"] = ["encode", pictures, "-o", output, *rate]
        for job, arguments in jobs.items():
            own = 1e6 * _seconds([htscope, *arguments, *flags], output) / count
            in_memory = float(library[f"{arguments[0]}_us"])
            name = f"command: {job}, {threads} thread{'s' * (threads > 1)}"
            yield Row(workload.name, name, own, "library", in_memory, 1 / MOST_OVERHEAD)


def time_export(htscope: Path, folders: Path) -> Iterator[Row]:
    """Time the command as it is first typed, with no flags for its speed."""
    with _scratch_in_memory() as scratch:
        coded, output = Path(scratch, "coded"), Path(scratch, "output")
        shutil.copytree(folders / "uhd-lossy", coded)
        decode: Command = [htscope, "decode", _repeated(coded, EXPORTED_FRAMES), "-o", output]
        for kind, most in MOST_SECONDS.items():
            times = _seconds([*decode, "--format", kind], output), most
            own, bound = (1e6 * seconds / EXPORTED_FRAMES for seconds in times)
            name = f"command: {EXPORTED_FRAMES} frames to {kind.upper()}"
            yield Row("uhd-lossy", name, own, f"{most:g} s in all", bound, 1)
