"""Prints the summaries when a `multiprocessing` worker ends, where C's `atexit` never runs."""

import multiprocessing
import os
import signal
import threading

from . import _native

_prepared_process = 0


def prepare() -> None:
    """Called before each operation, since a worker forgets what was registered before its start."""
    global _prepared_process
    if _prepared_process == os.getpid() or multiprocessing.parent_process() is None:
        return
    _prepared_process = os.getpid()
    if not _native.gathers_summaries():
        return
    from multiprocessing.util import Finalize

    Finalize(None, _native.flush_profile, exitpriority=0)
    # Leaving a `with Pool()` block terminates the workers.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _flush_and_end)


def _flush_and_end(number: int, _frame: object) -> None:
    _native.flush_profile()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
