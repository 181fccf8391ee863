"""Re-coding of JPEG 2000 files as HTJ2K."""

from collections.abc import Iterable
from typing import Any, Unpack

from . import _native, _profile
from ._codec import Codec, settle
from ._errors import warn
from ._options import TranscodeOptions
from ._source import File, require_several


class Transcoder(Codec[_native.Transcoder]):
    """Re-codes JPEG 2000 or HTJ2K files as HTJ2K with the same samples.

    A codestream stays bare, JP2 becomes JPH, and DICOM stays DICOM. A warning names what is not
    carried over. Part 1 files grow, mostly by 2 to 16%. Every back end writes the same bytes.

    It keeps its threads and memory between calls. Threads that share a transcoder take turns. It
    can be pickled, and inherited over a fork.

    Options:
        container, levels, block, tile, precincts, order, tlm, plt: as for `Encoder`. A parameter
            that is not given keeps its value from each input.
        backend, device, threads, max_memory: as for `Decoder`.
    """

    def __init__(self, **options: Unpack[TranscodeOptions]) -> None:
        super().__init__(_native.Transcoder, options)

    def transcode(self, file: File) -> bytes:
        """Re-code a path, bytes, a buffer or a binary file object."""
        coded: bytes = self._run([file], False, False)[0]
        return coded

    def transcode_batch(
        self, files: Iterable[File], *, return_exceptions: bool = False
    ) -> list[Any]:
        """Re-code files as one batch, which is far faster on a GPU.

        Returns a list of bytes. The first failure is raised. With `return_exceptions`, the list
        holds the exception in place of each file that failed.
        """
        require_several(files, "transcode")
        return self._run(list(files), True, return_exceptions)

    def _run(self, files: list[File], batch: bool, return_exceptions: bool) -> list[Any]:
        began = _profile.begin()
        results, warnings, report = self._native.transcode(files, batch, began > 0)
        _profile.add(report, "transcode_batch" if batch else "transcode", began)
        for message in warnings:
            warn(message)
        return settle(results, files, batch, return_exceptions)


def transcode(file: File, **options: Unpack[TranscodeOptions]) -> bytes:
    """`Transcoder(**options).transcode(file)`, on a transcoder that this thread keeps."""
    return Transcoder._kept(options).transcode(file)
