"""Runs every comparison of docs/performance.md."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import folders as command_line
from . import layouts, page, part1, peers, records
from .commands import Command, ToolError, peak_bytes, run, say
from .peers import Programs, Row, Workload

UHD_PIXELS = 3840 * 2160
UHD_BYTES = 3 * UHD_PIXELS
# With refinement, this step gives about the size of the lossy workload.
REFINED_STEP = "0.017"
SCALING_THREADS, SCALING_TARGET = 16, 10
# The target for N threads, as a share of the speed of N separate processes.
SHARING_TARGET = 0.85
REFINEMENT_TARGET = 0.7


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

    def apart() -> float:
        with ThreadPoolExecutor(SCALING_THREADS) as pool:
            times = pool.map(microseconds, [1] * SCALING_THREADS)
            return statistics.median(times) / SCALING_THREADS

    turns = [(microseconds(1), microseconds(SCALING_THREADS), apart()) for _ in range(peers.TURNS)]
    one, many, processes = map(min, zip(*turns, strict=True))
    name = f"cpu decode, {SCALING_THREADS} threads"
    yield Row(workload.name, name, many, "1 thread", one, SCALING_TARGET)
    yield Row(workload.name, name, many, f"{SCALING_THREADS} processes", processes, SHARING_TARGET)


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


class _Comparison:
    """Collects the rows. If a run fails, only its own rows are missing."""

    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.rows: list[Row] = []
        self.errors: list[str] = []
        self.throughputs: dict[str, peers.Line] = {}
        self.memory: list[tuple[str, bool]] = []

    def add(self, rows_of: Callable[[], Iterator[Row]]) -> None:
        try:
            self.rows.extend(rows_of())
        except ToolError as error:
            self.errors.append(str(error))

    def add_workload(self, folders: Path, workload: Workload) -> None:
        programs = self.programs
        if peer := programs.nvjpeg2k:
            self.add(partial(peers.time_cuda, programs, peer, folders, workload, self.throughputs))
        if peer := programs.openjph:
            self.add(partial(peers.time_cpu, programs.workloads, peer, folders, workload))
            for threads in sorted({1, min(os.cpu_count() or 1, SCALING_THREADS)}):
                self.add(partial(command_line.time_cpu, programs, folders, workload, threads))
            if workload.is_large:
                self.add(partial(_scaling, programs, folders, workload))
                self.memory += [_peak_memory(programs.htscope, folders / workload.name / "000.j2c")]

    def add_variations(self, folders: Path) -> None:
        programs = self.programs
        with tempfile.TemporaryDirectory() as scratch:
            self.add(partial(_refinement, programs, folders, Path(scratch)))
            if peer := programs.nvjpeg2k:
                self.add(partial(layouts.time_cuda, programs, peer, folders, Path(scratch)))
                self.add(partial(command_line.time_export, programs.htscope, folders))

    def add_part1(self, folders: Path, workload: part1.Workload) -> None:
        programs = self.programs
        if peer := programs.nvjpeg2k:
            self.add(partial(part1.time_cuda, programs, peer, folders, workload, self.throughputs))
        if peer := programs.openjpeg:
            self.add(partial(part1.time_cpu, programs.workloads, peer, folders, workload))


def compare(
    programs: Programs,
    folders: Path | None,
    part1_folders: Path | None,
    arguments: argparse.Namespace,
) -> Report:
    """Run the comparisons. If a block coder's folder is `None`, leave its workloads out."""
    found = _Comparison(programs)
    if folders:
        for workload in peers.chosen_workloads(arguments):
            say(f"timing {workload.name}")
            found.add_workload(folders, workload)
        if not arguments.workload:
            say("timing other layouts")
            found.add_variations(folders)
    for classic in part1.WORKLOADS:
        if part1_folders and classic.name in (arguments.workload or [classic.name]):
            say(f"timing {classic.name}")
            found.add_part1(part1_folders, classic)

    devices = run([programs.htscope, "devices"])
    rows = [records.against_best_seen(row, devices) for row in found.rows]
    if arguments.report:
        program = programs.ceilings
        ceilings = peers.measure([program], first_key="upload=")[0] if program else {}
        page.write(arguments.report, devices, rows, found.throughputs, ceilings)
    machine = devices + peers.processor_name()
    text = "\n".join([machine, "", peers.table(rows), "", *(line for line, _ in found.memory)])
    outcomes = [not row.is_missed for row in rows if row.target]
    outcomes += [fits for _, fits in found.memory]
    return Report(text, sum(outcomes), len(outcomes), list(dict.fromkeys(found.errors)))
