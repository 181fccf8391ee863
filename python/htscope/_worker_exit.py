"""Flushes the profile when a `multiprocessing` worker ends, where C's `atexit` never runs."""

import multiprocessing
import os

from . import _native

_prepared_process = 0


def prepare() -> None:
    """Register the flush, once in each worker process.

    This is called before each operation, since a worker forgets what was registered before it
    started.
    """
    global _prepared_process
    if _prepared_process == os.getpid() or multiprocessing.parent_process() is None:
        return
    _prepared_process = os.getpid()
    from multiprocessing.util import Finalize

    Finalize(None, _native.flush_profile, exitpriority=0)
