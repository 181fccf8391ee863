"""Checks the wgpu backend on a real GPU, through Vulkan: its pixels, its speed and its times."""

import filecmp
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import corpus, peers, records
from .commands import Command, attempt, run
from .peers import Line, Workload

TIME_LIMIT_S = 240
# The targets, as multiples of nvJPEG2000's throughput, for large and for small images.
LARGE_TARGET, SMALL_TARGET = 1, 5
MOST_TIMES_CUDA = 2
MOST_IDLE_SHARE = 0.1
STALL_US, MOST_STALL_EFFECT = 300, 0.05
# The batch is long, so that the host's work before the first submission counts for little.
LONG_BATCH = 256
STAGES = ("payload_upload", "job_upload", "ht_cleanup", "idwt", "status_d2h")


def _claim(holds: bool, text: str) -> str:
    return f"{'HOLDS ' if holds else 'MISSES'} {text}"


def _bench(
    root: Path, workload: str, images: int, backend: str, env: Mapping[str, str] | None = None
) -> Line:
    command: Command = [root / "bin/wgpu", root / "workloads" / workload, str(images), backend]
    return peers.measure(command, "backend=", env)[0]


def _pixels(root: Path) -> Iterator[str]:
    folder = root / "corpus"
    decode: Command = [root / "bin/htscope", "decode"]
    cases = corpus.without_tag(corpus.cases_in(folder), "part1")
    tally = corpus.check(folder, cases, [*decode, "--backend", "wgpu"])
    yield from tally.failures
    yield _claim(tally.passed == len(cases), f"{tally.passed} of {len(cases)} corpus cases pass")

    inputs = root / "wgpu/inputs"
    inputs.mkdir(parents=True)
    for name in {case["file"] for case in cases}:
        (inputs / name.replace("/", "-")).symlink_to(folder / name)
    cpu, wgpu = root / "wgpu/cpu", root / "wgpu/wgpu"
    for out in (cpu, wgpu):
        command: Command = [*decode, inputs, "-o", out, "--format", "raw", "--backend", out.name]
        attempt(command, timeout=TIME_LIMIT_S)
    names = sorted(path.name for path in cpu.glob("*.raw"))
    same = filecmp.cmpfiles(cpu, wgpu, names, shallow=False)[0]
    yield _claim(0 < len(same) == len(names), f"{len(same)} of {len(names)} frames are the CPU's")


def _speed(root: Path, workload: Workload) -> Iterator[str]:
    name, images = workload.name, workload.gpu_images
    ours, cuda = (_bench(root, name, images, backend) for backend in ("wgpu", "cuda"))
    wall = float(ours["wall_us"])
    peer = records.BEST_SEEN["nvJPEG2000", "cuda decode, throughput", name]
    target = LARGE_TARGET if workload.is_large else SMALL_TARGET
    figures = f"{wall:.1f} µs an image, {peer / wall:.2f} times nvJPEG2000's best on an H200"
    yield _claim(peer / wall >= target, f"{name}: {figures}; CUDA takes {cuda['wall_us']}")

    def kernel_time(own: Line, other: Line) -> tuple[float, str]:
        times = float(own["kernel_us"]) / float(other["kernel_us"])
        return times, f"kernels take {own['kernel_us']} µs, {times:.2f} times CUDA's"

    times, figures = kernel_time(ours, cuda)
    yield _claim(times <= MOST_TIMES_CUDA, f"{name}: {figures}")
    alone, cuda = (_bench(root, name, 1, backend) for backend in ("wgpu", "cuda"))
    yield f"       {name} alone: {alone['wall_us']} µs; {kernel_time(alone, cuda)[1]}"


def _times(root: Path) -> Iterator[str]:
    plain = _bench(root, "uhd-lossy", LONG_BATCH, "wgpu")
    busy, wall = float(plain["busy_us"]), float(plain["profiled_us"])
    figures = f"{LONG_BATCH} frames: busy for {busy / wall:.1%} of {wall:.1f} µs each"
    yield _claim(abs(wall - busy) <= MOST_IDLE_SHARE * wall, figures)

    real = run(["cc", "-print-file-name=libvulkan.so.1"]).strip()
    loader = root / "wgpu/libvulkan.so.1"
    flags = ["-shared", "-fPIC", "-O1", f'-DREAL_LOADER="{real}"']
    run(["cc", *flags, root / "vulkan_faults.c", "-o", loader])
    env = {"LD_LIBRARY_PATH": str(loader.parent), "VULKAN_FAULT": f"stall {STALL_US}"}
    for name, images in (("uhd-lossy", 1), ("uhd-lossy", 128), ("slide-tiles", 1024)):
        before, after = (_bench(root, name, images, "wgpu", it) for it in (None, env))
        pairs = {it: (float(before[f"{it}_us"]), float(after[f"{it}_us"])) for it in STAGES}
        holds = all(abs(new - old) <= MOST_STALL_EFFECT * old for old, new in pairs.values())
        moves = ", ".join(f"{stage} {old:.4g} to {new:.4g}" for stage, (old, new) in pairs.items())
        walls = f"wall {before['profiled_us']} to {after['profiled_us']}"
        yield _claim(holds, f"{name} ×{images}, stalled for {STALL_US} µs: {moves}; {walls}")


def check(root: Path) -> list[str]:
    """Return the figures, with a line that starts with HOLDS or MISSES for each claim."""
    speeds = (line for workload in peers.WORKLOADS for line in _speed(root, workload))
    return [*_pixels(root), *speeds, *_times(root)]
