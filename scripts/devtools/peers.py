"""Times htscope and its peers on the same workloads, as benches/peers/README.md describes."""

import argparse
import os
import platform
import re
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
# How many times OpenJPH's speed one thread is to reach, and with AVX2 alone.
CPU_TARGETS, AVX2_TARGET = {"decode": 1.25, "encode": 1.5}, 1.0
# The GPU's share of a batch's wall time, and a stream's share of a batch's throughput.
BUSY_TARGET, STREAM_TARGET = 0.75, 0.8
# By how much one large frame's wall time may exceed its GPU-busy time.
MOST_IDLE_US = 250
GPU_MEASURES = ("decode, latency", "decode, throughput", "encode, latency", "encode, throughput")


class Workload(NamedTuple):
    name: str
    gpu_images: int
    cpu_images: int
    lossy: bool
    # How many times nvJPEG2000's speed each of GPU_MEASURES is to reach.
    gpu_targets: tuple[float, float, float, float]


WORKLOADS = (
    Workload("uhd-lossless", 128, 2, False, (2.5, 2, 1.5, 1.5)),
    Workload("uhd-lossy", 128, 2, True, (3, 2, 2, 2)),
    Workload("ct-series", 1024, 64, False, (2, 10, 1.5, 5)),
    Workload("slide-tiles", 1024, 64, True, (2, 10, 1.5, 5)),
)


class Row(NamedTuple):
    """Microseconds per image on both sides."""

    workload: str
    measure: str
    ours: float
    against: str
    theirs: float
    target: float
    gpu_busy: str = ""

    @property
    def speed_ratio(self) -> float:
        return self.theirs / self.ours


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [workload.name for workload in WORKLOADS]
    names += [PART1_PREFIX + name for name in names]
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="time only this backend")
    parser.add_argument("--workload", choices=names, action="append", help="time only these")
    parser.add_argument("--report", type=Path, help="a folder for the table and the chart")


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


def _times(ours: Line, peer: Sequence[Line]) -> Iterator[tuple[str, float, float]]:
    """Give each operation with our time and the peer's best."""
    for operation in ("decode", "encode"):
        if (key := f"{operation}_us") in ours:
            yield operation, float(ours[key]), min(float(line[key]) for line in peer)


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
    ours: Path, peer: Path, folders: Path, workload: Workload, throughputs: dict[str, Line]
) -> Iterator[Row]:
    """Also note our line for a large batch in `throughputs`."""
    common: Command = [folders / workload.name, str(workload.gpu_images)]
    theirs = measure([peer, *common, *[NVJPEG2K_LOSSY_STEP] * workload.lossy])
    for line in measure([ours, *common, "cuda", "0", *[LOSSY_STEP] * workload.lossy]):
        rivals = [each for each in theirs if line["mode"] != "latency" or each["threads"] == "1"]
        for operation, own, best in _times(line, rivals):
            name, busy = (
                f"{operation}, {line['mode']}",
                f"{float(line[f'{operation}_gpu_busy_us']):,.1f}",
            )
            target = workload.gpu_targets[GPU_MEASURES.index(name)]
            yield Row(workload.name, f"cuda {name}", own, "nvJPEG2000", best, target, busy)
        yield from _host_path(workload.name, line)
        if line["mode"] == "throughput":
            throughputs[workload.name] = line


def time_cpu(ours: Path, peer: Path, folders: Path, workload: Workload) -> Iterator[Row]:
    common: Command = [folders / workload.name, str(workload.cpu_images)]
    step = [LOSSY_STEP] * workload.lossy
    theirs = measure([peer, *common, "1", *step])
    command: Command = [ours, *common, "cpu", "1", *step]
    for operation, own, best in _times(measure(command)[0], theirs):
        name = f"cpu {operation}, 1 thread"
        yield Row(workload.name, name, own, "OpenJPH", best, CPU_TARGETS[operation])
    if "avx512_vbmi2" in _processor_facts():
        for operation, own, best in _times(
            measure(command, env={"HTSCOPE_CPU": "avx2"})[0], theirs
        ):
            name = f"cpu {operation}, 1 thread, AVX2"
            yield Row(workload.name, name, own, "OpenJPH", best, AVX2_TARGET)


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
        target = f"{row.target:g}x" + ("" if row.speed_ratio >= row.target else ", **missed**")
        target = target if row.target else "none"
        cells.append([row.measure, row.workload, *ours, *theirs, f"{row.speed_ratio:.2f}x", target])
    return markdown(cells)


def markdown(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
