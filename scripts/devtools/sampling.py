"""Compares the CPU stages' shares with those that perf finds by sampling."""

import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from .commands import ToolError, run
from .project import ROOT
from .timing import claim

SOURCES = ROOT / "src"
TOLERATED_POINTS = 5
# Leaves out the reading of the workloads.
DELAY_MS = 200
# A sample counts for its innermost frame, inlined or not, whose "FILE FUNCTION" matches.
FRAMES = {
    "ht_cleanup": "cpu/ht/",
    "mct": "cpu/.* to_rgb",
    "store": "cpu/(rows|synthesis).* store",
    "idwt": "cpu/(wavelet|lifting|synthesis)",
    "flatten": "plan/.* flatten",
    "parse": "codestream/(packet|tile|header|tag_tree)",
    "plan": "cpu/strips|codec/open",
    "other": "cpu/decode",
    # Waiting between tasks belongs to no stage. The profile divides it among all stages.
    "waiting": "workers/",
}


def _stacks(data: Path, program: Path) -> list[list[int]]:
    """Return each sample's addresses within the program, from the innermost."""
    segment = re.search(r"LOAD +(\w+) (\w+) .* R E ", run(["readelf", "-lW", program]))
    if segment is None:
        raise ToolError(f"{program} has no code segment")
    shift = int(segment[2], 16) - int(segment[1], 16)
    frame = re.compile(rf"(\w+) \({re.escape(str(program))}\)")
    samples = run(["perf", "script", "-i", data, "-F", "ip,dso", "--no-inline"]).split("\n\n")
    return [[int(ip, 16) + shift for ip in frame.findall(each)] for each in samples if each.strip()]


def _stage_of(file: str, line: int) -> str | None:
    """Find a function's name in the source, as addr2line misnames inlined ones."""
    above = "\n".join((SOURCES / file).read_text().splitlines()[:line])
    function = ["", *re.findall(r"\bfn (\w+)", above)][-1]
    return next((stage for stage, it in FRAMES.items() if re.match(it, f"{file} {function}")), None)


def _stages_at(addresses: set[int], program: Path) -> dict[int, str | None]:
    listing = run(["addr2line", "-aip", "-e", program, *map(hex, addresses)])
    place = re.compile(rf"{re.escape(str(SOURCES))}/(\S+):(\d+)")
    stages = {}
    for address, frames in re.findall(r"^(0x\w+): (.*(?:\n .*)*)", listing, re.MULTILINE):
        found = (_stage_of(file, int(line)) for file, line in place.findall(frames))
        stages[int(address, 16)] = next(filter(None, found), None)
    return stages


def _compare(bench: Path, workloads: Path, threads: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "perf.data")
        options = f"-q -e cpu-clock -F 997 --call-graph dwarf -D {DELAY_MS}".split()
        sampled = [str(bench), str(workloads), "sampled", str(threads)]
        output = run(["perf", "record", *options, "-o", data, *sampled])
        stacks = _stacks(data, bench)
    stages = _stages_at({address for stack in stacks for address in stack}, bench)
    samples = Counter(next(filter(None, map(stages.get, stack)), "other") for stack in stacks)
    del samples["waiting"]
    if not samples:
        raise ToolError("perf took no samples")
    reported: Counter[str] = Counter()
    for name, nanoseconds in json.loads(output[output.index("{") : output.index("}") + 1]).items():
        reported[name if name in FRAMES else "other"] += nanoseconds

    shares = {
        stage: [100 * amounts[stage] / amounts.total() for amounts in (reported, samples)]
        for stage in FRAMES
        if stage != "waiting"
    }
    worst = max(abs(ours - theirs) for ours, theirs in shares.values())
    listed = ", ".join(f"{stage} {it[0]:.1f} / {it[1]:.1f}" for stage, it in shares.items())
    return claim(
        worst <= TOLERATED_POINTS,
        f"{threads} threads: at most {worst:.1f} points from {samples.total()} samples; "
        f"ours / perf's: {listed}",
    )


def check(bench: Path, workloads: Path) -> list[str]:
    return [_compare(bench.resolve(), workloads, threads) for threads in (1, 16)]
