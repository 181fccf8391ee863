"""The job line of each command, against the wall clock, `getrusage` and the files' sizes."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .budget import write_picture
from .commands import Command, ToolError, run
from .timing import claim

# As many samples as a UHD frame in colour.
SIDE = 5000
FILES = 16
TOLERATED_SHARE = 0.05
TOLERATED_US = 20_000
# Each claim is judged by the median run, since another program can hold up any one of them.
RUNS = 3
FORMATS = ("png", "tif", "npy")
NAMED_STAGES = ("start", "read", "codec", "convert", "write")
# The job line cannot include later work, such as the driver's shutdown. So a preloaded library
# reads the clocks at the moment when the line is written.
WITNESS = r"""
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static long micros(struct timeval time) { return time.tv_sec * 1000000L + time.tv_usec; }

ssize_t write(int file, const void *bytes, size_t count) {
    if (file == 2 && count > 16 && memcmp(bytes, "j2k_profile_job ", 16) == 0) {
        struct timeval now;
        struct rusage used;
        gettimeofday(&now, NULL);
        getrusage(RUSAGE_SELF, &used);
        dprintf(2, "witness end_us=%ld cpu_us=%ld page_faults=%ld peak_rss_bytes=%ld\n",
                micros(now), micros(used.ru_utime) + micros(used.ru_stime),
                used.ru_minflt + used.ru_majflt, used.ru_maxrss * 1024);
    }
    return syscall(SYS_write, file, bytes, count);
}
"""
# A child inherits its parent's peak memory, so the command is started from a small shell.
LAUNCHER = '(echo "launch start_us=${EPOCHREALTIME/[.,]/}"; exec "$@"); exit $?'


class Case(NamedTuple):
    name: str
    command: Command
    source: Path
    output: Path


class Figure(NamedTuple):
    name: str
    told: int
    seen: int
    tolerated: float

    @property
    def excess(self) -> float:
        return abs(self.told - self.seen) - self.tolerated


def _keys(output: str, first_word: str) -> dict[str, str]:
    lines = [line.split() for line in output.splitlines() if line.startswith(f"{first_word} ")]
    if len(lines) != 1:
        raise ToolError(f"there are {len(lines)} lines that start with {first_word}:\n{output}")
    return dict(pair.split("=") for pair in lines[0][1:])


def _files(path: Path) -> list[Path]:
    return list(path.iterdir()) if path.is_dir() else [path]


def _measure(case: Case, witness: Path) -> tuple[list[Figure], str]:
    """Return the figures of one run, and its bound."""
    env: dict[str, str | Path] = {"J2K_PROFILE_STAGES": "1", "LD_PRELOAD": witness}
    output = run(["bash", "-c", LAUNCHER, "bash", *case.command, "-o", case.output], env)
    job, seen = _keys(output, "j2k_profile_job"), _keys(output, "witness")
    wall_us = int(seen["end_us"]) - int(_keys(output, "launch")["start_us"])
    named_us = sum(int(job[f"{stage}_us"]) for stage in NAMED_STAGES)

    def near(name: str, told: int, seen: int, floor: int) -> Figure:
        return Figure(name, told, seen, max(TOLERATED_SHARE * seen, floor))

    def size(path: Path) -> int:
        return sum(file.stat().st_size for file in _files(path))

    floors = {"cpu_us": TOLERATED_US, "page_faults": 0, "peak_rss_bytes": 0}
    exact = {
        "wall_total_us": named_us + int(job["other_us"]),
        "file_count": len(_files(case.source)),
        "bytes_read": size(case.source),
        "bytes_written": size(case.output),
    }
    figures = [
        near("named stages", named_us, wall_us, TOLERATED_US),
        *(near(key, int(job[key]), int(seen[key]), floor) for key, floor in floors.items()),
        *(Figure(key, int(job[key]), value, 0) for key, value in exact.items()),
    ]
    return figures, job["bound"]


def _judge(case: Case, witness: Path) -> str:
    runs, bounds = zip(*(_measure(case, witness) for _ in range(RUNS)), strict=True)
    medians = [
        sorted(each, key=lambda it: it.excess)[RUNS // 2] for each in zip(*runs, strict=True)
    ]
    shown = [it for it in medians if it.tolerated or it.excess > 0]
    figures = "; ".join(f"{it.name} {it.told:,} of {it.seen:,}" for it in shown)
    holds = all(figure.excess <= 0 for figure in medians)
    return claim(holds, f"{case.name}, bound by {bounds[-1]}: {figures}")


def _cases(htscope: Path, backend: str, coded: Path, scratch: Path) -> Iterator[Case]:
    """Return the jobs in order. Each takes its input from the one before."""
    what = "a folder" if coded.is_dir() else "one file"

    def case(name: str, command: str, source: Path, extension: str, backend: str) -> Case:
        words: list[str | Path] = [htscope, command, source, "--backend", backend]
        if coded.is_dir():
            return Case(
                f"{name} {what}", [*words, "--format", extension], source, scratch / command
            )
        return Case(f"{name} {what}", words, source, scratch / f"{command}.{extension}")

    for extension in FORMATS:
        decoding = case(f"decode to {extension},", "decode", coded, extension, backend)
        yield decoding
        yield case(f"encode from {extension},", "encode", decoding.output, "jph", backend)
        shutil.rmtree(scratch / "decode", ignore_errors=True)
    yield case("transcode", "transcode", coded, "jph", backend)


def check(htscope: Path, backend: str, scratch: Path, side: int, files: int) -> list[str]:
    """Return a line for each command, which starts with HOLDS or MISSES."""
    picture, coded, folder = scratch / "picture.pgm", scratch / "picture.jph", scratch / "folder"
    folder.mkdir(parents=True)
    write_picture(picture, side, noise_bits=3)
    run([htscope, "encode", picture, "-o", coded, "--backend", "cpu"])
    for number in range(files):
        (folder / f"{number}.jph").hardlink_to(coded)
    source, witness = scratch / "witness.c", scratch / "witness.so"
    source.write_text(WITNESS)
    run(["cc", "-shared", "-fPIC", source, "-o", witness])
    return [
        _judge(case, witness)
        for inputs in (coded, folder)
        for case in _cases(htscope, backend, inputs, scratch)
    ]
