"""What became of the files of a run, and where its time went."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._summary import Summaries, merge, stage_tables
from .._table import Table

SHOWN_ROWS = 5


class Timing(NamedTuple):
    """The time to read, code and write one file, or on a GPU one batch."""

    seconds: float
    files: tuple[Path, ...]
    input_bytes: int
    worker: str


class Worker(NamedTuple):
    """The sums of a worker's timings."""

    name: str
    files: int
    seconds: float
    input_bytes: int
    summaries: Summaries


@dataclass(repr=False)
class Run:
    """The outcome of a run, with one profile of all its workers. It displays as tables.

    The times and reports of a task whose worker died are lost with it.
    """

    written: dict[Path, Path] = field(default_factory=dict)
    """Inputs with the outputs that this run has made of them."""
    skipped: dict[Path, Path] = field(default_factory=dict)
    """Inputs with the outputs that an earlier run had finished."""
    failed: dict[Path, str] = field(default_factory=dict)
    """Inputs that have no output, each with the reason."""
    warnings: set[str] = field(default_factory=set)
    """What the workers have warned of."""
    outcomes: dict[Path, tuple[str, str]] = field(default_factory=dict)
    """For a migration, each input's outcome and reason, as in the command's report."""
    _timings: list[Timing] = field(default_factory=list)
    _summaries: dict[str, Summaries] = field(default_factory=dict)

    def summaries(self) -> Summaries:
        """The workers' summaries as one, in the form of `Profile.summaries`."""
        return merge(self._summaries.values())

    def slowest_files(self) -> list[Timing]:
        """The timings, sorted by seconds per file, slowest first."""
        return sorted(self._timings, key=lambda each: -each.seconds / len(each.files))

    def slowest_workers(self) -> list[Worker]:
        """The workers, sorted by input bytes per second, slowest first."""
        workers = {name: Worker(name, 0, 0, 0, sums) for name, sums in self._summaries.items()}
        for seconds, files, size, name in self._timings:
            old = workers[name]
            totals = old.files + len(files), old.seconds + seconds, old.input_bytes + size
            workers[name] = Worker(name, *totals, old.summaries)
        timed = [each for each in workers.values() if each.seconds > 0]
        return sorted(timed, key=lambda each: each.input_bytes / each.seconds)

    def _add(self, other: "Run") -> None:
        self.written |= other.written
        self.skipped |= other.skipped
        self.failed |= other.failed
        self.outcomes |= other.outcomes
        self.warnings |= other.warnings
        self._timings += other._timings
        for worker, sums in other._summaries.items():
            self._summaries[worker] = merge([self._summaries.get(worker, {}), sums])

    def _tables(self) -> list[Table]:
        counts = [f"{len(each):,}" for each in (self.written, self.skipped, self.failed)]
        failures = [[f"{path.name}: {why}"] for path, why in self.failed.items()]
        workers = [
            [name, f"{files:,}", f"{seconds:.3f}", f"{size / seconds / 1e6:,.1f}"]
            for name, files, seconds, size, _ in self.slowest_workers()
        ]
        files = [
            [f"{first.name} and {len(rest)} more" if rest else first.name, f"{seconds:.3f}", worker]
            for seconds, (first, *rest), _, worker in self.slowest_files()[:SHOWN_ROWS]
        ]
        tables = [
            Table(["", "written", "skipped", "failed"], [["files", *counts]]),
            Table(["the first failures"], failures[:SHOWN_ROWS]),
            Table(["slowest workers", "files", "seconds", "input MB/s"], workers[:SHOWN_ROWS]),
            Table(["slowest files", "seconds", "worker"], files),
            *stage_tables(self.summaries()),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())
