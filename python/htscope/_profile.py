"""Collects the reports of calls and jobs, and labels their images."""

import atexit
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from . import _native
from ._summary import Summaries, job_table, slowest_calls, stage_tables, summarise, time_table
from ._table import Table

Result = TypeVar("Result")
Report = dict[str, Any]


class Profile:
    """The reports of the calls within a `with htscope.profile()` block. It displays as tables."""

    def __init__(self) -> None:
        self.jobs: list[Report] = []
        """A dict for each whole-job call, such as `read_series`, with its profile line's keys."""
        self._reports: list[Report] = []
        # Parsing a report takes longer than profiling its call, so it waits until someone asks.
        self._unparsed: list[tuple[str, str]] = []
        self._has_been_read = False
        self._parsing = threading.RLock()
        self._start = time.perf_counter_ns()
        self._end: int | None = None
        self._inside: list[tuple[int, int]] = []

    @property
    def reports(self) -> list[Report]:
        """A dict for each call: its `op` and `path`, the keys of its row, and its launches."""
        self._has_been_read = True
        self._parse()
        return self._reports

    @reports.setter
    def reports(self, reports: list[Report]) -> None:
        self._reports, self._unparsed, self._has_been_read = reports, [], True

    @property
    def wall_us(self) -> int:
        """The wall time of the `with` block, or the time so far if it is still running."""
        return ((self._end or time.perf_counter_ns()) - self._start) // 1000

    @property
    def outside_us(self) -> int:
        """The part of `wall_us` in which no thread was in a call of htscope."""
        inside, reached = 0, self._start
        for start, end in sorted(self._inside):
            inside += max(0, end - max(start, reached))
            reached = max(reached, end)
        return max(0, self.wall_us - inside // 1000)

    def summaries(self) -> Summaries:
        """For each (`op`, `path`), the `count` of the calls and the sum of each integer key."""
        return summarise(self.reports)

    def _add(self, report: str, path: str) -> None:
        self._unparsed.append((report, path))
        # A caller that already holds the list must see it grow, so parse at once.
        if self._has_been_read:
            self._parse()

    def _parse(self) -> None:
        with self._parsing:
            taken = self._unparsed[:]
            del self._unparsed[: len(taken)]
            for report, path in taken:
                keys, kind = json.loads(report), path.removesuffix("_batch")
                op = f"{keys['backend'].lower()}_htj2k{'' if kind == 'decode' else f'_{kind}'}"
                self._reports.append({"op": op, "path": path, **keys})

    def _tables(self) -> list[Table]:
        tables = [
            time_table(self.wall_us, self.outside_us),
            job_table(self.jobs),
            *stage_tables(self.summaries(), self.reports),
            slowest_calls(self.reports),
        ]
        shown = [table for table in tables if table.rows]
        return shown if self.reports else [*shown, Table(["no call was profiled"], [])]

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parsing"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _parsing=threading.RLock())


# The open profiles, each with the one thread that it listens to, or None for all threads.
_open: dict[Profile, int | None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
# After a KeyboardInterrupt, Python ends by the signal, and C's exit handlers never run.
atexit.register(_native.flush_profile)

own_label: ContextVar[str | None] = ContextVar("htscope_label", default=None)
"""The text of the current `label` block. The extension module reads it."""


def profile() -> AbstractContextManager[Profile]:
    """Keep a report of every call of a codec in this process within a `with` block."""
    return listen(None)


@contextmanager
def listen(thread: int | None) -> Iterator[Profile]:
    collected = Profile()
    _open[collected] = thread
    try:
        yield collected
    finally:
        _open.pop(collected, None)
        collected._end = time.perf_counter_ns()


@contextmanager
def label(text: str | os.PathLike[str]) -> Iterator[None]:
    """Name the images of this thread's or task's calls within a `with` block, in the profile.

    Outside such a block, an image's label is its file's path, with `#FRAME` added for a frame. An
    image in memory then has no label.
    """
    # Text that a path cannot hold is escaped, so that no label can fail a call.
    given = os.fsdecode(text)
    try:
        os.fsencode(given)
    except UnicodeEncodeError:
        given = ascii(given)[1:-1]
    token = own_label.set(given)
    try:
        yield
    finally:
        own_label.reset(token)


def flush_profile() -> None:
    """Print the summaries of `J2K_PROFILE_STAGES=summary` now, and start them afresh.

    It also brings the file of `HTSCOPE_METRICS` up to date.
    """
    _native.flush_profile()


def is_wanted() -> bool:
    return bool(_open)


def begin() -> int:
    """Return the time at which a call begins, or 0 if no block wants its report."""
    return time.perf_counter_ns() if _open else 0


def add(reports: str | None, path: str, began: int) -> None:
    """Record a call. `reports` is JSON, with one line for each batch of the call."""
    if not _open:
        return
    for collected in _listeners(began):
        for report in reports.split("\n") if reports else ():
            collected._add(report, path)


def _listeners(began: int) -> list[Profile]:
    """Return the profiles that listen to this thread, and record its time in htscope in each."""
    this_thread, now = threading.get_ident(), time.perf_counter_ns()
    listeners = [each for each, thread in _open.copy().items() if thread in (None, this_thread)]
    if began:
        for collected in listeners:
            collected._inside.append((began, now))
    return listeners


def run_job(path: str, work: Callable[[_native.Job], Result]) -> Result:
    """Profile a whole-job call. File reads and codec calls enter their stages automatically."""
    began = begin()
    job = _native.Job(began > 0)
    try:
        return job.during("other", lambda: work(job))
    finally:
        if report := job.finish(path):
            for collected in _listeners(began):
                collected.jobs.append({"path": path, **json.loads(report)})
