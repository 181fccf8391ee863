"""Inputs made slow on purpose: each must get the right first finding, and its remedy must work."""

import json
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .commands import ToolError, attempt

TIME_LIMIT_S = 120
PROFILE_SECONDS = "1"
LEAST_SHARE_OF_SAVING = 0.8

Profile = dict[str, Any]


class Case(NamedTuple):
    # The cause that must be found first. A name that starts with `healthy-` must get no finding.
    name: str
    arguments: str
    # Flags for encoding the UHD picture as `slow.j2c` first.
    layout: str | None = None


REGION = "slow.j2c --backend cpu --region 3600,2000,64,64"
CASES = [
    Case("small_batch", "slide-tiles --backend cuda --batch 1"),
    Case("link", "uhd.ppm --encode --backend cuda"),
    Case("readback", "uhd-lossy --backend cuda --pixels host"),
    Case("start_up", "uhd-lossy --backend cuda --cold"),
    Case("cpu_fallback", "uhd-lossless"),
    Case("tiny_blocks", "slow.j2c --backend cuda", "--block 8x8"),
    Case("tiny_tiles", "slow.j2c --backend cuda", "--tile 32x32"),
    Case("tiny_precincts", "slow.j2c --backend cuda", "--precincts 32x32"),
    Case("no_index", REGION, "--levels 1 --precincts 128x128"),
    Case("parsing", REGION, "--levels 1 --block 64x32 --tlm --plt"),
    Case("classic_blocks", "part1-rgb8.j2c"),
    Case("refinement", "uhd.ppm --encode --backend cpu --qstep 0.002 --refine"),
    Case("few_threads", "uhd-lossy --backend cpu --threads 1"),
    Case("healthy-cuda", "uhd-lossless --backend cuda"),
    Case("healthy-batch", "slide-tiles --backend cuda --batch 1024"),
    Case("healthy-cpu", "uhd-lossy --backend cpu"),
]


class Bench(NamedTuple):
    htscope: Path
    folder: Path

    def shell(self, line: str) -> str:
        env = {"PATH": f"{self.htscope.parent}{os.pathsep}{os.environ['PATH']}"}
        finished = attempt(["bash", "-c", line], env, self.folder, TIME_LIMIT_S)
        if finished.status != 0:
            raise ToolError(f"{line}: {finished.tail(2)}")
        return finished.output

    def profile(self, line: str, name: str) -> Profile:
        self.shell(f"{line} --time-limit {PROFILE_SECONDS} --json {name}.json")
        profile: Profile = json.loads((self.folder / f"{name}.json").read_text())
        return profile


def _nanos_per_image(profile: Profile, cold: bool) -> float:
    cold_ns = profile["cold"]["start_ns"] + profile["cold"]["first_run_ns"]
    return float((cold_ns if cold else np.median(profile["wall_ns"])) / profile["work"]["images"])


def _try(bench: Bench, case: Case) -> tuple[bool, str]:
    """Return whether the case holds, and the last cells of its row."""
    if case.layout:
        bench.shell(f"htscope encode uhd.ppm -o slow.j2c --backend cpu {case.layout}")
    slow = bench.profile(f"htscope profile {case.arguments}", case.name)
    if not slow["findings"]:
        return case.name.startswith(
            "healthy"
        ), f"none | {np.median(slow['wall_ns']) / 1e6:.3g} | | "
    first = slow["findings"][0]
    remedied = bench.profile(
        f"rm -rf recoded recoded-pixels; {first['command']} --no-findings", "remedied"
    )
    after = _nanos_per_image(remedied, first["cause"] == "start_up") * slow["work"]["images"]
    before, stated = first["before_ns"], first["before_ns"] - first["after_ns"]
    holds = first["cause"] == case.name and before - after >= LEAST_SHARE_OF_SAVING * stated
    figures = " | ".join(f"{nanos / 1e6:.3g}" for nanos in (before, stated, before - after))
    return holds, f"`{first['cause']}` | {figures}"


def check(htscope: Path, workloads: Path, testdata: Path, folder: Path) -> tuple[int, str]:
    """Return how many cases hold, and their table. `folder` must be new."""
    folder.mkdir()
    for source in [*workloads.iterdir(), testdata / "part1-rgb8.j2c"]:
        (folder / source.name).symlink_to(source.resolve())
    bench = Bench(htscope.resolve(), folder)
    picture = shlex.quote(str(next((folder / "uhd-lossless").iterdir())))
    bench.shell(f"htscope decode {picture} -o uhd.ppm --backend cpu")
    rows = ["| `htscope profile` of | first finding | run, ms | stated saving | saved | holds |"]
    rows.append("|---|---|---|---|---|---|")
    held = 0
    for case in CASES:
        try:
            holds, cells = _try(bench, case)
        except ToolError as error:
            holds, cells = False, f"{error} | | | "
        made = f", coded with `{case.layout}`" if case.layout else ""
        rows.append(f"| `{case.arguments}`{made} | {cells} | {'yes' if holds else 'NO'} |")
        held += holds
    return held, "\n".join(rows)
