"""Files, opened files, and requests for parts of them."""

import json
import mmap
import os
import pathlib
from functools import cached_property, partial
from typing import IO, Any, NamedTuple, Self

from . import _native
from ._errors import Error, blame
from ._ranges import Reader, reader_for, reader_of

Path = str | os.PathLike[str]
File = Path | bytes | bytearray | memoryview | mmap.mmap | IO[bytes]
Region = tuple[int, int, int, int]


class Source(_native.Source):
    """An opened file, to ask for many regions, resolutions or frames of it.

    Its headers are read once, as requests need them. Threads and decoders can share it. A large
    file is mapped into memory, and must not change while it is open. It is pickled as its path, or
    as its bytes if it was made from those.

    A file object is read whole at once. With `lazy=True`, each request reads only the ranges that
    it needs, counted from the object's position when the source was made. The object then has to
    stay open, and pickling the source pickles the object.
    """

    _path: str
    _reader: Reader | None

    def __new__(cls, file: File, *, lazy: bool = False) -> Self:
        name, reader = name_of(file), reader_for(file) if lazy else None
        try:
            source = super().__new__(cls, file, reader)
        except Error as error:
            raise blame(error, name) from None
        source._path, source._reader = name and str(pathlib.Path(name).absolute()), reader
        return source

    @cached_property
    def info(self) -> dict[str, Any]:
        """What `htscope.info` gives for the file."""
        header, contents = json.loads(self._info())
        return {**header, **contents}

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reader is None:
            return type(self), (self._path or self._bytes(),)
        return partial(type(self), lazy=True), (self._path or self._reader,)

    def __repr__(self) -> str:
        return f"Source({self._path!r})" if self._path else "Source(<bytes>)"


class Request(NamedTuple):
    """A file and the part of it to decode, for batches in which each image needs its own part."""

    source: File | Source
    region: Region | None = None
    """(x, y, width, height), in full-resolution pixels from the top left corner."""
    reduce: int = 0
    """Halves the width and height this many times."""
    layers: int | None = None
    """Decodes at most this many quality layers."""
    frame: int | None = None
    """A frame of a DICOM file, counted from 0. Required if the file has several frames."""


Input = File | Source | Request


def info(file: File | Source) -> dict[str, Any]:
    """Read a file's main header: `width`, `height`, `components`, `frames`, `levels` and more.

    The keys are those of `htscope info --json`, except for a slide's levels, which are in
    `Slide.levels`.
    """
    if isinstance(file, Source):
        return file.info
    reader: Any = None if name_of(file) else reader_of(file)
    return Source(reader or file, lazy=reader is not None).info


def name_of(given: object) -> str:
    """Return the path and the frame of an input, as far as it has them."""
    if isinstance(given, Request):
        frame = "" if given.frame is None else f"frame {given.frame}"
        return ", ".join(filter(None, [name_of(given.source), frame]))
    if isinstance(given, Source):
        return given._path
    return os.fsdecode(given) if isinstance(given, str | os.PathLike) else ""


def require_several(sources: object, for_one: str) -> None:
    """Raise if `sources` is a single file, and suggest the function `for_one` instead."""
    single = (str, os.PathLike, bytes, bytearray, memoryview, Source, Request)
    if isinstance(sources, single) or hasattr(sources, "read"):
        raise TypeError(f"a batch is a list of files; put this one into a list, or use {for_one}()")
