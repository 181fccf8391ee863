"""Times htscope and its peers on the same workloads, as benches/peers/README.md describes."""

import argparse
import os
import platform
import re
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .commands import Command, ToolError, cuda_tool, run

Line = dict[str, str]
TIME_LIMIT_S = 240
LOSSY_STEP = "0.02"
# The same step in nvJPEG2000's units.
NVJPEG2K_LOSSY_STEP = "5"
PART1_PREFIX = "part1-"
DECODE_ONLY = {"HTSCOPE_BENCH_ONLY": "decode"}
# The targets for one thread, as multiples of OpenJPH's speed.
AVX2_TARGETS, AVX512_TARGETS = {"decode": 1.8, "encode": 2.3}, {"decode": 2.4, "encode": 3.0}
# A host's speed drifts, so a bench is run this many times.
TURNS = 3
# The GPU's share of a batch's wall time, and a stream's share of a batch's throughput.
BUSY_TARGET, STREAM_TARGET = 0.75, 0.8
# By how much one large frame's wall time may exceed its GPU-busy time.
MOST_IDLE_US = 250
GPU_MEASURES = ("decode, latency", "decode, throughput", "encode, latency", "encode, throughput")
# The suffix of a measure that is taken with only one kind of input memory.
ORDINARY, PINNED = ", ordinary input", ", pinned input"


class Workload(NamedTuple):
    name: str
    gpu_images: int
    cpu_images: int
    lossy: bool
    # The target for each of GPU_MEASURES, as a multiple of nvJPEG2000's speed.
    gpu_targets: tuple[float, float, float, float]
    # The most microseconds that each may take on an H200.
    gpu_bounds: tuple[float, float, float, float]

    @property
    def is_large(self) -> bool:
        return self.name.startswith("uhd")


WORKLOADS = (
    Workload("uhd-lossless", 128, 2, False, (2.5, 2, 1.5, 1.5), (740, 235, 545, 220)),
    Workload("uhd-lossy", 128, 2, True, (3, 2, 2, 2), (490, 105, 365, 115)),
    Workload("ct-series", 1024, 64, False, (2, 10, 1.5, 5), (150, 4.1, 105, 3.7)),
    Workload("slide-tiles", 1024, 64, True, (2, 10, 1.5, 5), (145, 2.9, 110, 2.7)),
)


class Programs(NamedTuple):
    """A peer is `None` if its backend is left out."""

    htscope: Path
    workloads: Path
    # The folder with the sources of the peers' benches.
    sources: Path
    nvjpeg2k: Path | None = None
    ceilings: Path | None = None
    openjph: Path | None = None
    openjpeg: Path | None = None
    # The environment in which Python finds nvImageCodec, and that finds nvJPEG2000.
    nvimgcodec: Mapping[str, str] | None = None


class Row(NamedTuple):
    """Microseconds per image on both sides."""

    workload: str
    measure: str
    ours: float
    against: str
    theirs: float
    target: float = 0
    gpu_busy: str = ""

    @property
    def speed_ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_missed(self) -> bool:
        return self.speed_ratio < self.target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [workload.name for workload in WORKLOADS]
    names += [PART1_PREFIX + name for name in names]
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="time only this backend")
    parser.add_argument("--workload", choices=names, action="append", help="time only these")
    parser.add_argument("--report", type=Path, help="a folder for the page and its chart")


def chosen_workloads(arguments: argparse.Namespace) -> list[Workload]:
    return [each for each in WORKLOADS if each.name in (arguments.workload or [each.name])]


def _build_with_nvcc(source: Path, folder: Path, *flags: str) -> Path:
    nvcc = cuda_tool("nvcc")
    if nvcc is None:
        raise ToolError("nvcc is needed: put it on PATH, or set CUDA_HOME")
    run([nvcc, "-O2", "-std=c++17", source, *flags, "-o", folder / source.stem])
    return folder / source.stem


def build_nvjpeg2k_bench(sources: Path, prefix: Path, folder: Path) -> Path:
    linking = [f"-L{prefix}/lib", "-l:libnvjpeg2k.so.0", "-Xlinker", f"-rpath={prefix}/lib"]
    return _build_with_nvcc(sources / "nvjpeg2k_bench.cu", folder, f"-I{prefix}/include", *linking)


def build_ceilings_bench(sources: Path, folder: Path) -> Path:
    return _build_with_nvcc(sources / "ceilings_bench.cu", folder)


def nvimgcodec_environment(packages: Path, nvjpeg2k_prefix: Path) -> dict[str, str]:
    libraries = filter(None, [f"{nvjpeg2k_prefix}/lib", os.environ.get("LD_LIBRARY_PATH")])
    return {"PYTHONPATH": str(packages), "LD_LIBRARY_PATH": os.pathsep.join(libraries)}


def build_openjph_bench(sources: Path, prefix: Path, folder: Path) -> Path:
    program, lib = folder / "openjph_bench", prefix / "lib"
    simd = ["-mavx2"] if platform.machine() == "x86_64" else []
    flags = ["-O3", *simd, "-std=c++17", "-pthread", f"-I{prefix}/include"]
    linking = [f"-L{lib}", "-lopenjph", f"-Wl,-rpath={lib}"]
    compiler = os.environ.get("CXX", "g++")
    run([compiler, *flags, sources / "openjph_bench.cpp", *linking, "-o", program])
    return program


def measure(
    command: Command, first_key: str = "workload=", env: Mapping[str, str] | None = None
) -> list[Line]:
    """Return the keys of each line of figures that a bench prints."""
    output = run(command, env, timeout=TIME_LIMIT_S)
    lines = [line for line in output.splitlines() if line.startswith(first_key)]
    if not lines:
        raise ToolError(f"{command[0]} printed no figures:\n{output}")
    return [dict(re.findall(r"(\S+?)=(\S+)", line)) for line in lines]


def measure_in_turns(command: Command) -> list[Line]:
    """Return what `measure` does, with each time the median of TURNS runs of the program."""

    def median(lines: Sequence[Line], key: str) -> str:
        is_time = key.endswith("_us")
        return str(statistics.median(float(it[key]) for it in lines)) if is_time else lines[0][key]

    turns = (measure(command) for _ in range(TURNS))
    return [{key: median(same, key) for key in same[0]} for same in zip(*turns, strict=True)]


def against_nvjpeg2k(
    workload: str, ours: Sequence[Line], peer: Sequence[Line], targets: Sequence[float]
) -> Iterator[Row]:
    """Compare each side's better kind of input, with `targets` in the order of GPU_MEASURES."""
    for line in ours:
        rivals = [each for each in peer if line["mode"] != "latency" or each["threads"] == "1"]
        for operation in filter(lambda it: f"{it}_us" in line, ("decode", "encode")):
            name = f"{operation}, {line['mode']}"
            best = min(float(each[f"{operation}_us"]) for each in rivals)
            own = float(line[f"{operation}_us"])
            if pinned := line.get(f"{operation}_pinned_us"):
                yield Row(workload, f"cuda {name}{ORDINARY}", own, "nvJPEG2000", best)
                yield Row(workload, f"cuda {name}{PINNED}", float(pinned), "nvJPEG2000", best)
                own = min(own, float(pinned))
            target, busy = targets[GPU_MEASURES.index(name)], line.get(f"{operation}_gpu_busy_us")
            shown_busy = f"{float(busy):,.1f}" if busy else ""
            yield Row(workload, f"cuda {name}", own, "nvJPEG2000", best, target, shown_busy)


def against_nvimgcodec(programs: Programs, folder: Path, images: int, ours: Line) -> Row:
    command: Command = [sys.executable, programs.sources / "nvimgcodec_bench.py", folder]
    lines = measure([*command, str(images)], env=programs.nvimgcodec)
    own, best = float(ours["decode_us"]), min(float(line["decode_us"]) for line in lines)
    return Row(folder.name, f"cuda decode, throughput{ORDINARY}", own, "nvImageCodec", best)


def _host_path(workload: str, line: Line) -> Iterator[Row]:
    """Compare our times with each other, to show how well the host keeps up with the GPU."""
    for operation in ("decode", "encode"):
        if f"{operation}_streamed_us" in line:
            wall, streamed, profiled, busy = (
                float(line[f"{operation}{key}_us"])
                for key in ("", "_streamed", "_profiled", "_gpu_busy")
            )
            name = f"cuda {operation}"
            yield Row(workload, f"{name}, profiled", profiled, "GPU busy", busy, BUSY_TARGET)
            yield Row(workload, f"{name}, streamed", streamed, "one batch", wall, STREAM_TARGET)
    if line["mode"] == "latency" and workload.startswith("uhd") and "decode_us" in line:
        wall, bound = float(line["decode_us"]), float(line["decode_gpu_busy_us"]) + MOST_IDLE_US
        yield Row(workload, "cuda decode, one frame", wall, f"busy + {MOST_IDLE_US}", bound, 1)


def time_cuda(
    programs: Programs, peer: Path, folders: Path, workload: Workload, throughputs: dict[str, Line]
) -> Iterator[Row]:
    """Also note our line for a large batch in `throughputs`."""
    folder, step = folders / workload.name, [LOSSY_STEP] * workload.lossy
    common: Command = [folder, str(workload.gpu_images)]
    theirs = measure([peer, *common, *[NVJPEG2K_LOSSY_STEP] * workload.lossy])
    ours = measure_in_turns([programs.workloads, *common, "cuda", "0", *step])
    throughputs[workload.name] = ours[-1]
    bounds = dict(zip(GPU_MEASURES, workload.gpu_bounds, strict=True))
    for row in against_nvjpeg2k(workload.name, ours, theirs, workload.gpu_targets):
        yield row
        if bound := bounds.get(row.measure.removeprefix("cuda ")):
            yield row._replace(against="its bound", theirs=bound, target=1)
    for line in ours:
        yield from _host_path(workload.name, line)
    yield against_nvimgcodec(programs, folder, workload.gpu_images, ours[-1])


def best_of_turns(*benches: tuple[Command, Mapping[str, str]]) -> list[dict[str, float]]:
    """Run the CPU benches in turns, and return each one's least time for each operation."""
    turns = [[measure(command, env=env)[0] for command, env in benches] for _ in range(TURNS)]
    return [
        {
            operation: min(float(line[f"{operation}_us"]) for line in lines)
            for operation in ("decode", "encode")
            if f"{operation}_us" in lines[0]
        }
        for lines in zip(*turns, strict=True)
    ]


def time_cpu(ours: Path, peer: Path, folders: Path, workload: Workload) -> Iterator[Row]:
    common: Command = [folders / workload.name, str(workload.cpu_images)]
    step = [LOSSY_STEP] * workload.lossy
    sets = {"AVX2": ("avx2", AVX2_TARGETS)}
    if "avx512_vbmi2" in _processor_facts():
        sets["AVX-512"] = ("avx512", AVX512_TARGETS)
    command: Command = [ours, *common, "cpu", "1", *step]
    capped = ((command, {"HTSCOPE_CPU": cap}) for cap, _ in sets.values())
    theirs, *own = best_of_turns(([peer, *common, "1", *step], {}), *capped)
    for (name, (_, targets)), times in zip(sets.items(), own, strict=True):
        for operation, time in times.items():
            measured, target = f"cpu {operation}, 1 thread, {name}", targets[operation]
            yield Row(workload.name, measured, time, "OpenJPH", theirs[operation], target)


def _processor_facts() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def has_gpu(htscope: Path) -> bool:
    return bool(re.search(r"^cuda 0", run([htscope, "devices"]), re.MULTILINE))


def processor_name() -> str:
    found = re.search(r"model name\s*: (.*)", _processor_facts())
    return found[1] if found else platform.machine()


def table(rows: Sequence[Row]) -> str:
    """Format the rows as Markdown."""
    cells = [["measure", "workload", "µs", "GPU busy", "against", "its µs", "speed", "target"]]
    for row in sorted(rows, key=lambda row: (row.measure.startswith("cpu"), row.measure)):
        ours, theirs = [f"{row.ours:,.1f}", row.gpu_busy], [row.against, f"{row.theirs:,.1f}"]
        target = f"{row.target:.3g}x" + ", **missed**" * row.is_missed if row.target else "none"
        cells.append([row.measure, row.workload, *ours, *theirs, f"{row.speed_ratio:.2f}x", target])
    return markdown(cells)


def markdown(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
