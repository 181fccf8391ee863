"""Compares the CPU stages' shares with those that perf finds by sampling."""

import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from .commands import ToolError, run

TOLERATED_POINTS = 5
# A sample counts for the innermost function on its stack, inlined or not, that matches.
FUNCTIONS = {
    "ht_cleanup": re.compile(r"cpu::ht::|\bdecode_blocks\b"),
    "mct": re.compile(r"\bto_rgb\b"),
    "store": re.compile(r"\bstore\w*(<|$)"),
    "idwt": re.compile(r"cpu::wavelet::|cpu::synthesis::Synthesiser|\bsynthesise\b"),
    "flatten": re.compile(r"\bflatten(<|$)"),
    "parse": re.compile(r"htscope::codestream::(packet|tile|header)"),
    "plan": re.compile(r"htscope::plan::|cpu::strips::"),
}
# Spinning or sleeping between tasks is in no stage: the profile shares it out among all.
WAITING = re.compile(r"htscope::workers::|rayon|crossbeam")


def _stage_of(stack: str) -> str | None:
    for frame in stack.splitlines():
        function = frame.strip().partition(" ")[2].removesuffix(" (inlined)")
        for stage, pattern in FUNCTIONS.items():
            if pattern.search(function) and "atomic" not in function.lower():
                return stage
    return None if WAITING.search(stack) else "other"


def _shares(amounts: dict[str, int]) -> Counter[str]:
    """In tenths of a point."""
    total = sum(amounts.values())
    if total == 0:
        raise ToolError("nothing was sampled")
    return Counter({name: round(1000 * amount / total) for name, amount in amounts.items()})


def _compare(bench: Path, workloads: Path, threads: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "perf.data")
        record = ["perf", "record", "-q", "-e", "cpu-clock", "-F", "997", "--call-graph", "dwarf"]
        output = run([*record, "-o", data, bench, workloads, "sampled", str(threads)])
        stacks = run(["perf", "script", "-i", data, "-F", "ip,sym", "--inline", "--max-stack", "8"])
    samples = Counter(filter(None, map(_stage_of, filter(str.strip, stacks.split("\n\n")))))
    reported: Counter[str] = Counter()
    for name, nanoseconds in json.loads(output.splitlines()[-1]).items():
        reported[name if name in FUNCTIONS else "other"] += nanoseconds
    ours, theirs = _shares(reported), _shares(samples)
    stages = [*FUNCTIONS, "other"]
    worst = max(abs(ours[stage] - theirs[stage]) for stage in stages) / 10
    listed = ", ".join(f"{stage} {ours[stage] / 10} / {theirs[stage] / 10}" for stage in stages)
    word = "HOLDS " if worst <= TOLERATED_POINTS else "MISSES"
    return (
        f"{word} {threads} threads: at most {worst} points from perf's {samples.total()} samples; "
        f"ours / perf's: {listed}"
    )


def check(bench: Path, workloads: Path) -> list[str]:
    return [_compare(bench, workloads, threads) for threads in (1, 16)]
