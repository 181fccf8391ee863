"""Whole-slide images."""

import json
import os
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex, Unpack

import numpy as np

from . import _profile
from ._decoder import Decoder, DeviceImage, HostImage
from ._errors import Error, InputError, blame, warn
from ._native import Job
from ._native import Slide as NativeSlide
from ._options import DecoderOptions
from ._ranges import Reader, reader_for
from ._source import File, Region, name_of


class SlideLevel(NamedTuple):
    """One resolution of a `Slide`."""

    width: int
    height: int
    tile_size: tuple[int, int]
    downsample: float
    """The downsampling factor relative to level 0."""


class Slide:
    """A tiled TIFF or SVS file with JPEG 2000 tiles, or a DICOM slide that is TILED_FULL.

    `files` is a path, bytes or a binary file object that can seek, or a list of those, one for each
    instance of a DICOM slide. A path can also name that slide's folder, or any one of its files.
    Only the tiles that patches need are read. Threads and forked workers can share a slide. It is
    pickled as its paths or its file objects.
    """

    def __init__(self, files: File | Sequence[File]) -> None:
        self._name = name_of(files)
        self._files: pathlib.Path | list[pathlib.Path | Reader]
        if self._name and not hasattr(files, "read"):
            self._files = pathlib.Path(self._name).absolute()
            self._files.stat()
        else:
            listed: Any = files if isinstance(files, list | tuple) else [files]
            self._files = [_kept(each) for each in listed]
        self._opened: tuple[int, NativeSlide] | None = None
        self.levels: list[SlideLevel] = [
            SlideLevel(each["width"], each["height"], (*each["tile_size"],), each["downsample"])
            for each in json.loads(self._native.levels())
        ]
        """The levels, from the largest to the smallest."""
        self.microns_per_pixel: tuple[float, float] | None = self._native.microns_per_pixel()
        """The width and height of a pixel of level 0 in micrometres, if the slide states them."""
        for message in self._native.warnings():
            warn(message)

    @property
    def icc_profile(self) -> bytes | None:
        """The ICC profile of the patches' colours. It is not applied."""
        return self._native.icc_profile()

    def read(
        self,
        region: Region,
        level: int = 0,
        *,
        to_device: bool = False,
        **options: Unpack[DecoderOptions],
    ) -> HostImage | DeviceImage:
        """Decode (x, y, width, height), in the level's own pixels, as a grey or RGB picture.

        The options are as for `Decoder`.
        """
        return self._read([(region, level)], False, to_device, False, options)[0]

    def read_batch(
        self,
        regions: Iterable[Region],
        level: int | Iterable[int] = 0,
        *,
        to_device: bool = False,
        return_exceptions: bool = False,
        **options: Unpack[DecoderOptions],
    ) -> list[Any]:
        """Decode patches as one batch, in which a tile that several share is decoded once.

        `level` is one level for all patches, or a level for each. The first failure is raised. With
        `return_exceptions`, the list holds the exception in place of each patch that failed.
        """
        listed = list(regions)
        is_one = isinstance(level, SupportsIndex) and np.ndim(level) == 0
        levels = [level] * len(listed) if is_one else list(level)  # type: ignore[arg-type]
        if len(levels) != len(listed):
            cause = f"there are {len(listed)} regions and {len(levels)} levels"
            raise InputError(f"{cause}; give one level, or one for each")
        patches = list(zip(listed, levels, strict=True))
        return self._read(patches, True, to_device, return_exceptions, options)

    def _read(
        self,
        patches: Sequence[tuple[object, object]],
        batch: bool,
        to_device: bool,
        return_exceptions: bool,
        options: DecoderOptions,
    ) -> list[Any]:
        def read(job: Job) -> list[Any]:
            decoder, began = Decoder._kept(options), _profile.begin()
            outcome = decoder._native.read_slide(self._native, patches, to_device, began > 0)
            names = [self._name] * len(patches)
            return decoder._finish(outcome, began, names, batch, return_exceptions, "decode_batch")

        return _profile.run_job("read_slide", read)

    @property
    def _native(self) -> NativeSlide:
        """The native slide. A forked child reopens it, as the parent may have held its locks."""
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                self._opened = os.getpid(), self._open()
            except Error as error:
                raise blame(error, self._name) from None
        return self._opened[1]

    def _open(self) -> NativeSlide:
        if isinstance(self._files, pathlib.Path):
            return NativeSlide.at_path(self._files)
        return NativeSlide.of_readers([reader_for(each) for each in self._files])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def __repr__(self) -> str:
        base, name = self.levels[0], f"{self._name!r}, " if self._name else ""
        return f"Slide({name}{base.width}x{base.height}, {len(self.levels)} levels)"


def _kept(file: File) -> pathlib.Path | Reader:
    """Return an absolute path or a reader, which a later chdir or seek cannot affect."""
    is_path = name_of(file) and not hasattr(file, "read")
    return pathlib.Path(name_of(file)).absolute() if is_path else reader_for(file)
