"""Selects cases of the decoder test corpus, and runs its checker on them in parallel."""

import importlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .commands import Command, ToolError, attempt

Case = dict[str, Any]
T = TypeVar("T")


class Tally(NamedTuple):
    passed: int
    failures: list[str]


def location(project_root: Path) -> Path:
    return Path(os.environ.get("HTSCOPE_CORPUS", project_root.parent / "shared/corpus"))


def cases_in(corpus: Path) -> list[Case]:
    manifest = corpus / "manifest.json"
    if not manifest.is_file():
        raise ToolError(f"there is no corpus in {corpus}; set HTSCOPE_CORPUS to its folder")
    cases: list[Case] = json.loads(manifest.read_text(encoding="utf-8"))["cases"]
    return cases


def without_tag(cases: Iterable[Case], tag: str | None) -> list[Case]:
    return [case for case in cases if tag not in case["tags"]]


def sample_count(case: Case) -> int:
    return sum(each["width"] * each["height"] for each in case["components"])


def shards(items: Iterable[T], weight: Callable[[T], int], count: int) -> list[list[T]]:
    """Deal the items out, heaviest first, into at most `count` lists."""
    ordered = sorted(items, key=weight, reverse=True)
    return [ordered[first::count] for first in range(min(count, len(ordered)))]


def check(corpus: Path, cases: Sequence[Case], decoder: Command) -> Tally:
    """Run the corpus's own checker, a share of the cases on each core."""
    # The checker needs it. Importing it here gives one clear error, and not one for each core.
    importlib.import_module("numpy")

    def check_shard(shard: list[Case]) -> Tally:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as manifest:
            json.dump({"cases": shard}, manifest)
            manifest.flush()
            options: Command = ["--manifest", manifest.name, "--root", corpus]
            command = [sys.executable, corpus / "check.py", *options, "--", *decoder]
            finished = attempt(command, {"OPENBLAS_NUM_THREADS": "1"})
        summary = re.search(r"^(\d+) passed, \d+ failed$", finished.output, re.MULTILINE)
        if summary is None:
            return Tally(0, [f"the checker failed: {finished.tail()}"])
        return Tally(int(summary[1]), re.findall(r"^FAIL .*", finished.output, re.MULTILINE))

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool:
        tallies = list(pool.map(check_shard, shards(cases, sample_count, cores)))
    failures = [failure for tally in tallies for failure in tally.failures]
    return Tally(sum(tally.passed for tally in tallies), failures)
