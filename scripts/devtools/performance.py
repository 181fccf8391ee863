"""Runs every comparison of docs/performance.md, and makes its table and its chart."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import chart, part1, peers
from .commands import Command, ToolError, peak_bytes, run, say
from .peers import Row, Workload

UHD_PIXELS = 3840 * 2160
UHD_BYTES = 3 * UHD_PIXELS
# With refinement, this step gives about the size of the lossy workload.
REFINED_STEP = "0.017"
SCALING_THREADS, SCALING_TARGET = 16, 10
REFINEMENT_TARGET = 0.5


class Programs(NamedTuple):
    """A peer is `None` if its backend is left out."""

    htscope: Path
    workloads: Path
    nvjpeg2k: Path | None
    ceilings: Path | None
    openjph: Path | None
    openjpeg: Path | None


class Report(NamedTuple):
    text: str
    met: int
    targets: int
    errors: list[str]


def _decode_time(programs: Programs, folder: Path, *arguments: str) -> list[peers.Line]:
    return peers.measure([programs.workloads, folder, *arguments], env=peers.DECODE_ONLY)


def _scaling(programs: Programs, folders: Path, workload: Workload) -> Iterator[Row]:
    if (os.cpu_count() or 1) < SCALING_THREADS:
        say(f"skipped the scaling of {workload.name}: it needs {SCALING_THREADS} processors")
        return

    def microseconds(threads: int) -> float:
        lines = _decode_time(programs, folders / workload.name, "1", "cpu", str(threads))
        return float(lines[0]["decode_us"])

    one, many = microseconds(1), microseconds(SCALING_THREADS)
    with ThreadPoolExecutor(SCALING_THREADS) as pool:
        apart = statistics.median(pool.map(microseconds, [1] * SCALING_THREADS)) / SCALING_THREADS
    name = f"cpu decode, {SCALING_THREADS} threads"
    yield Row(workload.name, name, many, "1 thread", one, SCALING_TARGET)
    # What the machine allows: processors that share a core or a host slow each other down.
    yield Row(workload.name, f"cpu decode, {SCALING_THREADS} processes", apart, "1 thread", one, 0)


def _refinement(programs: Programs, folders: Path, scratch: Path) -> Iterator[Row]:
    """Compare a refined stream with one of the same size that has cleanup passes alone."""
    picture, refined, plain = scratch / "uhd.ppm", scratch / "refined.j2c", scratch / "plain.j2c"
    run([programs.htscope, "decode", folders / "uhd-lossless/000.j2c", "-o", picture])
    encode: Command = [programs.htscope, "encode", picture, "-o"]
    run([*encode, refined, "--refine", "--qstep", REFINED_STEP])
    run([*encode, plain, "--bpp", str(8 * refined.stat().st_size / UHD_PIXELS)])
    runs = [("128", "cuda", "0")] * bool(programs.nvjpeg2k)
    runs += [("2", "cpu", "1")] * bool(programs.openjph)
    for arguments in runs:
        both = (_decode_time(programs, file, *arguments) for file in (refined, plain))
        for ours, theirs in zip(*both, strict=True):
            name = f"{ours['backend']} decode, {ours.get('mode', '1 thread')}"
            times = float(ours["decode_us"]), float(theirs["decode_us"])
            busy = ours.get("decode_gpu_busy_us", "")
            yield Row(
                "uhd refined", name, times[0], "cleanup only", times[1], REFINEMENT_TARGET, busy
            )


def _peak_memory(htscope: Path, file: Path) -> tuple[str, bool]:
    """Return a line on a CPU decode's peak memory, and whether that is within its bound."""
    peak = peak_bytes([htscope, "decode", "--backend", "cpu", file])
    bound = file.stat().st_size + 1.5 * UHD_BYTES + 32e6
    line = f"A CPU decode of {file.parent.name} peaks at {peak / 1e6:.0f} MB"
    return f"{line}; its bound is {bound / 1e6:.0f} MB.", peak < bound


def compare(
    programs: Programs,
    folders: Path | None,
    part1_folders: Path | None,
    arguments: argparse.Namespace,
) -> Report:
    """The workloads of a coder without its folder are left out."""
    rows: list[Row] = []
    errors: list[str] = []
    throughputs: dict[str, peers.Line] = {}

    def add(rows_of: Callable[[], Iterator[Row]]) -> None:
        try:
            rows.extend(rows_of())
        except ToolError as error:
            errors.append(str(error))

    ours, memory = programs.workloads, []
    if folders:
        for workload in peers.chosen_workloads(arguments):
            say(f"timing {workload.name}")
            if peer := programs.nvjpeg2k:
                add(partial(peers.time_cuda, ours, peer, folders, workload, throughputs))
            if peer := programs.openjph:
                add(partial(peers.time_cpu, ours, peer, folders, workload))
                if workload.name.startswith("uhd"):
                    add(partial(_scaling, programs, folders, workload))
                    memory += [_peak_memory(programs.htscope, folders / workload.name / "000.j2c")]
        if not arguments.workload:
            with tempfile.TemporaryDirectory() as scratch:
                add(partial(_refinement, programs, folders, Path(scratch)))
    for classic in part1.WORKLOADS:
        if part1_folders and classic.name in (arguments.workload or [classic.name]):
            say(f"timing {classic.name}")
            if peer := programs.nvjpeg2k:
                add(partial(part1.time_cuda, ours, peer, part1_folders, classic))
            if peer := programs.openjpeg:
                add(partial(part1.time_cpu, ours, peer, part1_folders, classic))

    machine = run([programs.htscope, "devices"]) + peers.processor_name()
    text = "\n".join([machine, "", peers.table(rows), "", *(line for line, _ in memory)])
    if arguments.report and folders:
        _write(arguments.report, text, programs.ceilings, throughputs)
    outcomes = [row.speed_ratio >= row.target for row in rows if row.target]
    outcomes += [fits for _, fits in memory]
    return Report(text, sum(outcomes), len(outcomes), list(dict.fromkeys(errors)))


def _write(folder: Path, text: str, program: Path | None, lines: dict[str, peers.Line]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "performance.txt").write_text(f"{text}\n", encoding="utf-8")
    if program and lines:
        ceilings = peers.measure([program], first_key="upload=")[0]
        panels: dict[str, Sequence[chart.Stage]] = {
            name: list(chart.stages(line, ceilings)) for name, line in lines.items()
        }
        (folder / "performance.svg").write_text(chart.svg(panels), encoding="utf-8")
