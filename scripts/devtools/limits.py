"""Runs every command under caps on its address space and its threads, from tiny to enough."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from .budget import folder_of, write_picture
from .commands import Command, Finished, ToolError, attempt, run

SIDE = 1500
MEBIBYTE = 1 << 20
MOST_MEMORY = 4096 * MEBIBYTE
MOST_THREADS = 40
# RLIMIT_NPROC does not apply to root, and counts a user's other processes too. So a preloaded
# library limits the threads.
REFUSING_THREADS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

int pthread_create(pthread_t *id, const pthread_attr_t *how, void *(*run)(void *), void *with) {
    static _Atomic int asked;
    if (asked++ >= atoi(getenv("THREADS_ALLOWED"))) return EAGAIN;
    return ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(id, how, run, with);
}
"""


def _commands(htscope: Path, scratch: Path) -> dict[str, Command]:
    picture, coded, out = scratch / "in.pgm", scratch / "in.jph", scratch / "out"
    write_picture(picture, SIDE, 3)
    run([htscope, "encode", picture, "-o", coded, "--backend", "cpu"])
    for extension in ("png", "tif"):
        run([htscope, "decode", coded, "-o", picture.with_suffix(f".{extension}")])
    saved, once = scratch / "profile.json", ["--runs", "1", "--no-findings"]
    run([htscope, "profile", coded, "--backend", "cpu", "--json", saved, *once])
    coded_files = folder_of(coded)
    commands: dict[str, Command] = {
        "info": ["info", coded],
        "devices": ["devices"],
        "decode": ["decode", coded, "-o", out / "x.png"],
        "decode-folder": ["decode", coded_files, "-o", out, "--format", "tif"],
        "encode": ["encode", picture.with_suffix(".png"), "-o", out / "x.jph"],
        "encode-folder": ["encode", folder_of(picture.with_suffix(".tif")), "-o", out],
        "transcode-folder": ["transcode", coded_files, "-o", out],
        "profile": ["profile", coded, *once, "--html", out / "x.html", "--max-memory", "64M"],
        "compare": ["compare", saved, saved],
        "tune": ["tune", coded, "--reduce", "4", "--time-limit", "0.001"],
    }
    flags = ["--backend", "cpu", "--threads", "3"]
    return {name: [htscope, *words, *flags] for name, words in commands.items()}


def _capped(command: Command, cap: int) -> Command:
    return ["bash", "-c", f'ulimit -c 0 -v {cap >> 10}; exec "$@"', "bash", *command]


def _fault(finished: Finished, out: Path) -> str | None:
    """Say what is wrong with how a run ended. It must end with a result or a clear error."""
    lines = finished.output.splitlines()
    if finished.status not in (0, 1) or "panicked" in finished.output:
        return f"status {finished.status}: {' '.join(lines[:2])[:160]}"
    errors = [line for line in lines if line.startswith("error: ")]
    if finished.status == 1 and not (errors and all("; " in line for line in errors)):
        return f"no error with a remedy: {finished.tail(2)}"
    if any("damaged" in line or "cut short" in line for line in errors):
        return f"the input is blamed: {errors[0]}"
    return "a .part file is left" if any(out.glob(".*.part")) else None


class Sweep:
    """The runs of one command, and how they ended."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.endings: Counter[int] = Counter()
        self.faults: list[str] = []

    def succeeds(self, limit: str, command: Command, **env: str | Path) -> bool:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        finished = attempt(command, {"RUST_BACKTRACE": "0", **env}, timeout=60)
        self.endings[finished.status] += 1
        if fault := _fault(finished, self.out):
            self.faults.append(f"  {limit}: {fault}")
        return finished.status == 0

    def memory(self, command: Command, least: int, steps: int) -> None:
        def succeeds_with(cap: int) -> bool:
            return self.succeeds(f"{cap >> 10} KiB", _capped(command, cap))

        span = MEBIBYTE
        while not succeeds_with(least + span):
            span *= 2
            if span > MOST_MEMORY:
                raise ToolError(f"{command} fails even with {MOST_MEMORY} bytes")
        for step in range(steps):
            succeeds_with(least + span * step // steps)

    def threads(self, command: Command, shim: Path) -> None:
        for count in range(MOST_THREADS):
            if self.succeeds(
                f"{count} threads", command, LD_PRELOAD=shim, THREADS_ALLOWED=f"{count}"
            ):
                return
        self.faults.append(f"  it fails even with {MOST_THREADS} threads")


def _thread_refuser(scratch: Path) -> Path:
    source, shim = scratch / "refusing.c", scratch / "refusing.so"
    source.write_text(REFUSING_THREADS)
    run(["cc", "-shared", "-fPIC", "-o", shim, source, "-ldl"])
    return shim


def check_python(htscope: Path, scratch: Path, steps: int, only: list[str]) -> bool:
    """Print how each Python call's tries ended, and tell whether all ended well."""
    picture = scratch / "in.pgm"
    write_picture(picture, SIDE, 3)
    layouts = {
        "plain": [],
        "tiles": ["--tile", "16x16"],
        "blocks": ["--block", "4x4", "--precincts", "16x16", "--plt"],
    }
    for name, flags in layouts.items():
        run([htscope, "encode", picture, "-o", scratch / f"{name}.j2c", "--backend", "cpu", *flags])
    environment = {
        **os.environ,
        "LD_PRELOAD": str(_thread_refuser(scratch)),
        "THREADS_ALLOWED": str(MOST_THREADS),
        # NumPy's own threads would use up the count.
        "OPENBLAS_NUM_THREADS": "1",
    }
    sweep: Command = [sys.executable, "-m", "devtools.limits_python", scratch, str(steps), *only]
    return subprocess.call(sweep, env=environment, cwd=Path(__file__).parents[1]) == 0


def check(htscope: Path, scratch: Path, steps: int, only: list[str]) -> bool:
    """Print how each command's runs ended, and tell whether all ended well."""
    shim = _thread_refuser(scratch)
    # With less than this, the system cannot load the program, or it cannot parse its flags.
    caps = range(MEBIBYTE, MOST_MEMORY, MEBIBYTE)
    least = next(cap for cap in caps if attempt(_capped([htscope, "--help"], cap)).status == 0)
    passed = True
    commands = _commands(htscope, scratch)
    if unknown := set(only) - set(commands):
        raise ToolError(f"no command is called {unknown}; choose from {list(commands)}")
    for name in only or commands:
        command = commands[name]
        sweep = Sweep(scratch / "out")
        sweep.memory(command, least + MEBIBYTE, steps)
        sweep.threads(command, shim)
        results, errors = sweep.endings[0], sweep.endings[1]
        summary = f"{name}: {results} results, {errors} errors, {len(sweep.faults)} faults"
        print(summary, *sweep.faults, sep="\n", flush=True)
        passed &= not sweep.faults
    return passed
