"""What all codecs share: forks, pickling, reuse, and the results of batches."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from . import _profile, _worker_exit
from ._errors import blame
from ._native import Job
from ._source import name_of


class _NativeCodec(Protocol):
    def is_with_this_thread(self) -> bool: ...


Native = TypeVar("Native", bound=_NativeCodec)
KEPT_PER_THREAD = 4

_this_thread = threading.local()


class Codec(Generic[Native]):
    def __init__(
        self, make: Callable[[dict[str, Any]], Native], options: Mapping[str, Any]
    ) -> None:
        self._make, self._options = make, copy.deepcopy(dict(options))
        began = _profile.begin()
        self._made = os.getpid(), Job.current().during("start", lambda: make(self._options))
        # Count this as time in htscope, not in the caller: starting a GPU takes half a second.
        _profile.add(None, "", began)

    @property
    def _native(self) -> Native:
        """The native codec. A forked child makes its own, as it lacks the parent's threads."""
        _worker_exit.prepare()
        if self._made[0] != os.getpid():
            self._made = os.getpid(), self._make(self._options)
        # A signal's handler cannot wait for the call that it has interrupted.
        if self._made[1].is_with_this_thread():
            return self._make(self._options)
        return self._made[1]

    @classmethod
    def _kept(cls, options: Mapping[str, Any]) -> Self:
        """Return this thread's cached codec with these options, for the module-level functions."""
        kept: dict[tuple[type, str], Any] = _this_thread.__dict__.setdefault("codecs", {})
        key = cls, repr(options)
        codec: Self = kept.pop(key, None) or cls(**options)
        kept[key] = codec
        if len(kept) > KEPT_PER_THREAD:
            del kept[next(iter(kept))]
        return codec

    def _reaching(self, devices: set[int]) -> Self:
        """Return this codec if it uses all these GPUs, or else a similar one for exactly these."""
        own = self._options.get("device")
        if not devices or devices <= set(np.ravel(0 if own is None else own).tolist()):
            return self
        return self._kept({**self._options, "device": sorted(devices)})

    def __getstate__(self) -> tuple[Callable[[dict[str, Any]], Native], dict[str, Any]]:
        return self._make, self._options

    def __setstate__(
        self, state: tuple[Callable[[dict[str, Any]], Native], dict[str, Any]]
    ) -> None:
        Codec.__init__(self, *state)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({options})"


def label(inputs: Sequence[object], number: int, batch: bool) -> str:
    return name_of(inputs[number]) or (f"image {number}" if batch else "")


def settle(
    results: list[Any], inputs: Sequence[object], batch: bool, return_exceptions: bool
) -> list[Any]:
    """Name the input in each exception among the results, and raise the first if that is wanted."""
    # Checking each distinct type is several times as fast as checking each result.
    if not any(issubclass(kind, Exception) for kind in set(map(type, results))):
        return results
    failed = [number for number, result in enumerate(results) if isinstance(result, Exception)]
    for number in failed:
        blame(results[number], label(inputs, number, batch))
    if return_exceptions:
        return results
    # The traceback will hold this frame, which must not keep the other images alive.
    first = [results[failed[0]]]
    if batch:
        first[0].add_note(f"{len(failed)} of the batch's {len(results)} images failed")
    results.clear()
    raise first.pop()
