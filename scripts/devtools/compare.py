"""Counts the false alarms and the catches of `htscope compare --fail-above 10`."""

import json
import statistics
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .commands import Command, Finished, ToolError, attempt, run

PAIRS = 20
MOST_MISTAKES = 1
SLOWDOWN = 0.25
REGRESSION_STATUS = 4


class Tally(NamedTuple):
    false_alarms: int
    caught_runs: int
    caught_stages: int
    details: str

    def holds(self) -> bool:
        misses = (PAIRS - self.caught_runs, PAIRS - self.caught_stages)
        return max(self.false_alarms, *misses) <= MOST_MISTAKES

    def __str__(self) -> str:
        return (
            f"of {PAIRS}, {self.false_alarms} false alarms, {self.caught_runs} slower runs caught, "
            f"{self.caught_stages} slower stages caught and named"
        )


def _slow_down_longest_stage(source: Path, target: Path) -> str:
    """Make one stage slower in a saved profile. Return its name as `compare` prints it."""
    profile = json.loads(source.read_text())
    working = [stage for stage in profile["stages"] if stage["name"] != "wait"]
    stage = max(working, key=lambda stage: statistics.median(stage["samples_ns"]))
    for run_number, nanos in enumerate(stage["samples_ns"]):
        stage["samples_ns"][run_number] += round(nanos * SLOWDOWN)
        profile["wall_ns"][run_number] += round(nanos * SLOWDOWN)
        if profile["crowding"]:
            profile["crowding"]["running_ns"] += round(nanos * SLOWDOWN)
    target.write_text(json.dumps(profile))
    return str(stage["name"]) + (" (GPU)" if stage["place"] == "device" else "")


def check(htscope: Path, file: Path, flags: Command, folder: Path) -> Tally:
    """Profile `file` in a new process each time. `folder` must be new."""
    folder.mkdir()

    def profile(name: str, copies: int) -> Path:
        saved = folder / f"{name}.json"
        fixed = ["--batch", "1", "--no-findings"]
        run([htscope, "profile", *[file] * copies, *flags, *fixed, "--json", saved])
        return saved

    def compare(old: Path, new: Path) -> Finished:
        finished = attempt([htscope, "compare", old, new, "--fail-above", "10"])
        if finished.status not in (0, REGRESSION_STATUS):
            raise ToolError(finished.tail())
        return finished

    equal = [profile("first", 4)]
    caught_runs = caught_stages = 0
    for number in range(PAIRS):
        # Decoding five files in place of four makes a run that really is 25% slower.
        caught_runs += compare(equal[-1], profile("slower", 5)).status == REGRESSION_STATUS
        equal.append(profile(f"equal-{number}", 4))
        stage = _slow_down_longest_stage(equal[-1], folder / "stretched.json")
        output = compare(equal[-2], folder / "stretched.json").output
        caught_stages += f"most of all in {stage}:" in output
    alarms = [each for old, new in pairwise(equal) if (each := compare(old, new)).status != 0]
    details = "\n".join(alarm.output for alarm in alarms[:2])
    return Tally(len(alarms), caught_runs, caught_stages, details)
