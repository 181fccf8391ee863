"""Times htscope and its peers on the same workloads, as benches/peers/README.md describes."""

import argparse
import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .commands import Command, ToolError, cuda_tool, run

Line = dict[str, str]
TIME_LIMIT_S = 240
LOSSY_STEP = "0.02"
# The same step in nvJPEG2000's units.
NVJPEG2K_LOSSY_STEP = "5"


class Workload(NamedTuple):
    name: str
    gpu_images: int
    cpu_images: int
    lossy: bool


WORKLOADS = (
    Workload("uhd-lossless", 128, 2, lossy=False),
    Workload("uhd-lossy", 128, 2, lossy=True),
    Workload("ct-series", 1024, 64, lossy=False),
    Workload("slide-tiles", 1024, 64, lossy=True),
)


class Row(NamedTuple):
    """Microseconds per image on both sides."""

    workload: str
    backend: str
    operation: str
    mode: str
    ours: float
    peer: float
    gpu_busy: str = ""

    @property
    def speed_ratio(self) -> float:
        return self.peer / self.ours


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [workload.name for workload in WORKLOADS]
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="time only this backend")
    parser.add_argument("--workload", choices=names, action="append", help="time only these")


def chosen_workloads(arguments: argparse.Namespace) -> list[Workload]:
    return [each for each in WORKLOADS if each.name in (arguments.workload or [each.name])]


def build_nvjpeg2k_bench(sources: Path, prefix: Path, folder: Path) -> Path:
    nvcc = cuda_tool("nvcc")
    if nvcc is None:
        raise ToolError("nvcc is needed: put it on PATH, or set CUDA_HOME")
    program, lib = folder / "nvjpeg2k_bench", prefix / "lib"
    compiling: Command = ["-O2", "-std=c++17", f"-I{prefix}/include", sources / "nvjpeg2k_bench.cu"]
    linking = [f"-L{lib}", "-l:libnvjpeg2k.so.0", "-Xlinker", f"-rpath={lib}"]
    run([nvcc, *compiling, *linking, "-o", program])
    return program


def build_openjph_bench(sources: Path, prefix: Path, folder: Path) -> Path:
    program, lib = folder / "openjph_bench", prefix / "lib"
    simd = ["-mavx2"] if platform.machine() == "x86_64" else []
    flags = ["-O3", *simd, "-std=c++17", "-pthread", f"-I{prefix}/include"]
    linking = [f"-L{lib}", "-lopenjph", f"-Wl,-rpath={lib}"]
    compiler = os.environ.get("CXX", "g++")
    run([compiler, *flags, sources / "openjph_bench.cpp", *linking, "-o", program])
    return program


def measure(command: Command, first_key: str = "workload=") -> list[Line]:
    """Return the keys of each line of figures that a bench prints."""
    output = run(command, timeout=TIME_LIMIT_S)
    lines = [line for line in output.splitlines() if line.startswith(first_key)]
    if not lines:
        raise ToolError(f"{command[0]} printed no figures:\n{output}")
    return [dict(re.findall(r"(\S+?)=(\S+)", line)) for line in lines]


def _rows(workload: Workload, mode: str, ours: Line, peer: Sequence[Line]) -> Iterator[Row]:
    """Compare with the peer's best line."""
    for operation in ("decode", "encode"):
        if (key := f"{operation}_us") in ours:
            best = min(float(line[key]) for line in peer)
            busy = ours.get(f"{operation}_gpu_busy_us", "")
            yield Row(workload.name, ours["backend"], operation, mode, float(ours[key]), best, busy)


def time_cuda(ours: Path, peer: Path, folders: Path, workload: Workload) -> list[Row]:
    common: Command = [folders / workload.name, str(workload.gpu_images)]
    theirs = measure([peer, *common, *[NVJPEG2K_LOSSY_STEP] * workload.lossy])
    rows: list[Row] = []
    for line in measure([ours, *common, "cuda", "0", *[LOSSY_STEP] * workload.lossy]):
        rivals = [each for each in theirs if line["mode"] != "latency" or each["threads"] == "1"]
        rows += _rows(workload, line["mode"], line, rivals)
    return rows


def time_cpu(ours: Path, peer: Path, folders: Path, workload: Workload) -> list[Row]:
    common: Command = [folders / workload.name, str(workload.cpu_images)]
    step = [LOSSY_STEP] * workload.lossy
    theirs = measure([peer, *common, "1", *step])
    line = measure([ours, *common, "cpu", "1", *step])[0]
    return list(_rows(workload, "1 thread", line, theirs))


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def table(rows: Sequence[Row]) -> str:
    """Format the rows as Markdown."""
    peer_names = {"cuda": "nvJPEG2000", "cpu": "OpenJPH"}
    cells = [["workload", "measure", "htscope µs", "GPU busy µs", "peer", "peer µs", "speed"]]
    for row in sorted(rows, key=lambda row: (row.operation, row.backend != "cuda", row.mode)):
        measure = f"{row.backend} {row.operation}, {row.mode}"
        ours = [f"{row.ours:,.1f}", row.gpu_busy]
        theirs = [peer_names[row.backend], f"{row.peer:,.1f}"]
        cells.append([row.workload, measure, *ours, *theirs, f"{row.speed_ratio:.2f}x"])
    return markdown(cells)


def markdown(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
