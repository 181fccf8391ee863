"""Times the decoding and transcoding of Part 1 files, beside nvJPEG2000 and OpenJPEG."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import peers
from .commands import Command, run
from .peers import DECODE_ONLY, PART1_PREFIX, Line, Programs, Row, measure

CPU_TARGET = 1.5
LATENCY_TARGET = 1.5
# A batch may take this many times as long to transcode as to decode.
MOST_TRANSCODING = 1.5


class Workload(NamedTuple):
    name: str
    gpu_images: int
    cpu_images: int
    # The target, as a multiple of nvJPEG2000's throughput.
    throughput_target: float


WORKLOADS = (
    Workload(f"{PART1_PREFIX}uhd-lossless", 128, 1, 2),
    Workload(f"{PART1_PREFIX}uhd-lossy", 128, 1, 2),
    Workload(f"{PART1_PREFIX}ct-series", 1024, 16, 12),
    Workload(f"{PART1_PREFIX}slide-tiles", 1024, 64, 25),
)


def build_openjpeg_bench(sources: Path, prefix: Path, folder: Path) -> Path:
    program, lib = folder / "openjpeg_bench", prefix / "lib"
    flags = ["-O3", "-std=c++17", f"-I{prefix}/include/openjpeg-2.5"]
    linking = [f"-L{lib}", "-l:libopenjp2.so.7", f"-Wl,-rpath={lib}"]
    compiler = os.environ.get("CXX", "g++")
    run([compiler, *flags, sources / "openjpeg_bench.cpp", *linking, "-o", program])
    return program


def time_cuda(
    programs: Programs, peer: Path, folders: Path, workload: Workload, throughputs: dict[str, Line]
) -> Iterator[Row]:
    """Also note our line for a large batch in `throughputs`."""
    folder = folders / workload.name
    common: Command = [folder, str(workload.gpu_images)]
    theirs = measure([peer, *common], env=DECODE_ONLY)
    command: Command = [programs.workloads, *common, "cuda", "0"]
    ours = measure(command, env=DECODE_ONLY)
    throughputs[workload.name] = ours[-1]
    targets = LATENCY_TARGET, workload.throughput_target
    yield from peers.against_nvjpeg2k(workload.name, ours, theirs, targets)
    line = measure(command, env={"HTSCOPE_BENCH_ONLY": "transcode"})[0]
    own, decoding = float(line["transcode_us"]), float(ours[-1]["decode_us"])
    name, busy = "cuda transcode, throughput", f"{float(line['transcode_gpu_busy_us']):,.1f}"
    yield Row(workload.name, name, own, "decoding", decoding, 1 / MOST_TRANSCODING, busy)
    yield peers.against_nvimgcodec(programs, folder, workload.gpu_images, ours[-1])


def time_cpu(ours: Path, peer: Path, folders: Path, workload: Workload) -> Iterator[Row]:
    common: Command = [folders / workload.name, str(workload.cpu_images)]
    benches = ([peer, *common], DECODE_ONLY), ([ours, *common, "cpu", "1"], DECODE_ONLY)
    theirs, own = (times["decode"] for times in peers.best_of_turns(*benches))
    yield Row(workload.name, "cpu decode, 1 thread", own, "OpenJPEG", theirs, CPU_TARGET)
