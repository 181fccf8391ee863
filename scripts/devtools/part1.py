"""Times the decoding and transcoding of Part 1 files, beside nvJPEG2000 and OpenJPEG."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .commands import Command, run
from .peers import DECODE_ONLY, PART1_PREFIX, Row, measure

CPU_TARGET = 1.5
LATENCY_TARGET = 1.5
# A batch may take this many times as long to transcode as to decode.
MOST_TRANSCODING = 1.5


class Workload(NamedTuple):
    name: str
    gpu_images: int
    cpu_images: int
    # How many times nvJPEG2000's throughput it is to reach.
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


def time_cuda(ours: Path, peer: Path, folders: Path, workload: Workload) -> Iterator[Row]:
    common: Command = [folders / workload.name, str(workload.gpu_images)]
    theirs = measure([peer, *common], env=DECODE_ONLY)
    latency, throughput = measure([ours, *common, "cuda", "0"], env=DECODE_ONLY)
    for line, rivals, target in (
        (latency, [each for each in theirs if each["threads"] == "1"], LATENCY_TARGET),
        (throughput, theirs, workload.throughput_target),
    ):
        own, best = float(line["decode_us"]), min(float(each["decode_us"]) for each in rivals)
        name, busy = f"cuda decode, {line['mode']}", f"{float(line['decode_gpu_busy_us']):,.1f}"
        yield Row(workload.name, name, own, "nvJPEG2000", best, target, busy)
    line = measure([ours, *common, "cuda", "0"], env={"HTSCOPE_BENCH_ONLY": "transcode"})[0]
    own, bound = float(line["transcode_us"]), MOST_TRANSCODING * float(throughput["decode_us"])
    against, busy = f"decode x {MOST_TRANSCODING}", f"{float(line['transcode_gpu_busy_us']):,.1f}"
    yield Row(workload.name, "cuda transcode, throughput", own, against, bound, 1, busy)


def time_cpu(ours: Path, peer: Path, folders: Path, workload: Workload) -> Iterator[Row]:
    common: Command = [folders / workload.name, str(workload.cpu_images)]
    theirs = float(measure([peer, *common])[0]["decode_us"])
    own = float(measure([ours, *common, "cpu", "1"], env=DECODE_ONLY)[0]["decode_us"])
    yield Row(workload.name, "cpu decode, 1 thread", own, "OpenJPEG", theirs, CPU_TARGET)
