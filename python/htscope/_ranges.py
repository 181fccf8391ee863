"""File objects as files that the extension module reads by range, from any thread."""

import io
import mmap
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ._errors import InputError

Range = tuple[int, int]
"""An offset and a length."""

CONNECTIONS = 8
# The keys, in lower case, under which fsspec's file systems identify a version of a file.
STAMPS = {"size", "etag", "generation", "versionid", "mtime", "lastmodified", "last-modified"}


class Reader:
    """Reads by seeking. Offsets count from the file's position at the start.

    The file is left at its end, as if it had been read whole.
    """

    bytes_per_round_trip = 16 << 10

    def __init__(self, file: Any, start: int, end: int) -> None:
        self._file, self._start, self.length = file, start, max(end - start, 0)
        self._turn, self._process = threading.Lock(), os.getpid()
        self._first_stamp = self._stamp()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file, self._start, self._start + self.length)

    def read(self, ranges: list[Range]) -> list[bytes]:
        return [self._read_one(self._start + offset, length) for offset, length in ranges]

    def check_unchanged(self) -> None:
        if self._stamp() != self._first_stamp:
            raise OSError("the file has changed since it was opened; open it again")

    def _stamp(self) -> object:
        """Return something that changes with the content, or None if there is no such thing."""
        raw = getattr(self._file, "raw", self._file)
        if not isinstance(raw, io.FileIO):
            return None
        status = os.fstat(raw.fileno())
        return status.st_size, status.st_mtime_ns

    def _read_one(self, offset: int, length: int) -> bytes:
        if os.getpid() != self._process:
            if not isinstance(self._file, io.BytesIO):
                cause = "a file object shares its position with the process that it was forked from"
                raise InputError(f"{cause}; open it in the worker itself")
            self._turn, self._process = threading.Lock(), os.getpid()
        with self._turn:
            position, pieces = self._file.tell(), []
            try:
                self._file.seek(offset)
                while length and (piece := self._file.read(length)):
                    pieces.append(piece)
                    length = max(length - len(piece), 0)
            finally:
                self._file.seek(position)
        return b"".join(pieces)


class _OnDisk(Reader):
    """Reads with `pread`, which needs no position, so threads and forks can read at once."""

    def _read_one(self, offset: int, length: int) -> bytes:
        pieces = []
        while length and (piece := os.pread(self._file.fileno(), length, offset)):
            pieces.append(piece)
            offset, length = offset + len(piece), length - len(piece)
        return b"".join(pieces)


class _InStore(Reader):
    """Reads a remote fsspec file, bypassing its `read`, which fetches megabytes too much."""

    bytes_per_round_trip = 256 << 10
    _whole: bytes | None = None

    def read(self, ranges: list[Range]) -> list[bytes]:
        if len(ranges) == 1:
            return super().read(ranges)
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(lambda it: self._read_one(self._start + it[0], it[1]), ranges))

    def _stamp(self) -> object:
        described = self._file.fs.info(self._file.path)
        return {key: value for key, value in described.items() if key.lower() in STAMPS}

    def _read_one(self, offset: int, length: int) -> bytes:
        if self._whole is None:
            try:
                # This is the method that each of fsspec's file systems implements.
                return bytes(self._file._fetch_range(offset, offset + length))
            except ValueError:
                # fsspec raises ValueError if a server ignores ranges, so fetch the whole file.
                with self._turn:
                    self._whole = self._whole or self._file.fs.cat_file(self._file.path)
        return self._whole[offset : offset + length]


def reader_of(file: Any) -> Reader | None:
    """Return a reader for a seekable binary file. Otherwise return None, and leave it as it is."""
    # A map has a position too, but counts as a buffer.
    if isinstance(file, mmap.mmap):
        return None
    try:
        if not file.seekable() or not isinstance(file.read(0), bytes):
            return None
        start = file.tell()
        file.seek(0, os.SEEK_END)
    # Streams that cannot seek raise any of these, some of them only when a seek is tried.
    except (AttributeError, NotImplementedError, OSError, TypeError, ValueError):
        return None
    return _kind_for(file)(file, start, file.tell())


def _kind_for(file: Any) -> type[Reader]:
    # A subclass or a wrapper may do more in its `read`, such as decrypt.
    raw = file.raw if type(file) is io.BufferedReader else file
    if type(raw) is io.FileIO and hasattr(os, "pread"):
        return _OnDisk
    is_remote = isinstance(
        file, getattr(sys.modules.get("fsspec.spec"), "AbstractBufferedFile", ())
    )
    return _InStore if is_remote else Reader


def reader_for(file: Any) -> Reader:
    """Return a reader for a path, bytes or a file object that has to be read by range."""
    if isinstance(file, Reader):
        return file
    if isinstance(file, mmap.mmap):
        return Reader(file, 0, len(file))
    if isinstance(file, str | os.PathLike) and not hasattr(file, "read"):
        # Opening a pipe would wait for ever.
        if Path(file).exists() and not Path(file).is_file():
            raise OSError(f"{os.fsdecode(file)}: not a regular file; give one that is")
        opened = Path(file).open("rb", buffering=0)  # noqa: SIM115
        reader = reader_for(opened)
        weakref.finalize(reader, opened.close)
        return reader
    if reader_or_none := reader_of(file if hasattr(file, "seekable") else io.BytesIO(file)):
        return reader_or_none
    raise InputError("the file object is not binary, or cannot seek; read it, and give its bytes")
