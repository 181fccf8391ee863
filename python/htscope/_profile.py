"""Collects the reports of calls."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from . import _native
from ._summary import Summaries, summarise, table_of


class Profile:
    """The reports of the calls within a `with htscope.profile()` block. It displays as a table."""

    def __init__(self) -> None:
        self.reports: list[dict[str, Any]] = []
        """One for each call: its `op` and `path`, the keys of its row, and its launches."""

    def summaries(self) -> Summaries:
        """For each (`op`, `path`), the `count` of the calls and the sum of each integer key."""
        return summarise(self.reports)

    def __repr__(self) -> str:
        return table_of(self.summaries()).text()

    def _repr_html_(self) -> str:
        return table_of(self.summaries()).html()


# Each with the one thread that it listens to, if it does not listen to all.
_open: dict[Profile, int | None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


def profile() -> AbstractContextManager[Profile]:
    """Keep a report of every decode and encode of this process within a `with` block."""
    return listen(None)


@contextmanager
def listen(thread: int | None) -> Iterator[Profile]:
    collected = Profile()
    _open[collected] = thread
    try:
        yield collected
    finally:
        _open.pop(collected, None)


def flush_profile() -> None:
    """Print the summaries of `J2K_PROFILE_STAGES=summary` now, and start them afresh."""
    _native.flush_profile()


def is_wanted() -> bool:
    return bool(_open)


def add(report: str | None, path: str) -> None:
    if report is None:
        return
    for collected, thread in _open.copy().items():
        if thread in (None, threading.get_ident()):
            keys = json.loads(report)
            op = f"{keys['backend'].lower()}_htj2k{'_encode' if path.startswith('encode') else ''}"
            collected.reports.append({"op": op, "path": path, **keys})
