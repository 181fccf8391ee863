"""Feeds a stream of the extension module from an iterator, and yields its images in order."""

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from . import _native, _profile
from ._errors import blame, warn_of_image
from ._keywords import parts_in_requests
from ._source import Input, name_of

DEFAULT_READ_AHEAD = 256


class _Feeder:
    """Takes sources on the consumer's own thread, since an iterator may not be thread-safe."""

    def __init__(self, stream: _native.Stream, sources: Iterator[Input]) -> None:
        self._stream, self._sources = stream, sources
        self.pending: deque[Input] = deque()
        self.fault: Exception | None = None
        """The error that ended the sources early. It is raised after the images before it."""

    def top_up(self) -> None:
        if not self._stream.has_room():
            return
        self._stream.profiled = _profile.is_wanted()
        try:
            for source in self._sources:
                self._stream.add(source)
                self.pending.append(source)
                if not self._stream.has_room():
                    return
        except Exception as error:
            self.fault = error
        self._sources = iter(())


def images_of(
    stream: _native.Stream, sources: Iterator[Input], return_exceptions: bool
) -> Generator[Any, None, None]:
    feeder, first = _Feeder(stream, sources), 0
    try:
        feeder.top_up()
        while feeder.pending:
            began = _profile.begin()
            with parts_in_requests():
                results, notes, report = stream.receive()
            _profile.add(report, "decode_batch", began)
            # Each is taken from the end of its list, so that no yielded image is kept alive.
            results.reverse()
            notes.sort(reverse=True)
            for number in range(len(results)):
                source = feeder.pending.popleft()
                while notes and notes[-1][0] == number:
                    warn_of_image(_label(source, first + number), *notes.pop()[1:])
                if isinstance(results[-1], Exception):
                    blame(results[-1], _label(source, first + number))
                    if not return_exceptions:
                        del results[:-1]
                        raise results.pop()
                yield results.pop()
            first += number + 1
            feeder.top_up()
        if feeder.fault:
            raise feeder.fault
    finally:
        stream.close()


def _label(source: Input, number: int) -> str:
    return name_of(source) or f"image {number}"
