"""Opens and saves images, in the form that Pillow asks for."""

import io
import os
from contextlib import AbstractContextManager, nullcontext
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFile

from .._decoder import Decoder
from .._encoder import Encoder
from .._errors import Error
from .._keywords import without
from .._options import EncoderOptions, RunOptions
from .._profile import label, own_label
from .._source import Source
from .modes import SAVED, in_mode, is_deep, mode_of

if TYPE_CHECKING:
    from .._native import Notes

FORMAT = "HTJ2K"
SIGNATURES = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  \r\n\x87\n")
INCH = 0.0254
EXIF_PREFIX = b"Exif\0\0"

_options: RunOptions = {}


def register(options: RunOptions) -> None:
    global _options
    # Bad options should fail here, and not at each image.
    Decoder._kept(options)
    _options = options
    Image.register_open(FORMAT, Htj2kImageFile, lambda start: start.startswith(SIGNATURES))
    # Pillow tries the formats in this order, and its own JPEG 2000 has the same signatures.
    Image.ID.insert(0, Image.ID.pop(Image.ID.index(FORMAT)))
    Image.register_decoder(FORMAT, _Decoding)
    Image.register_save(FORMAT, _save)
    Image.register_extensions(FORMAT, [".jph", ".jhc"])
    Image.register_mime(FORMAT, "image/jph")


def _labelled(path: str | bytes) -> AbstractContextManager[None]:
    return label(os.fsdecode(path)) if path and own_label.get() is None else nullcontext()


class Htj2kImageFile(ImageFile.ImageFile):
    format = FORMAT
    format_description = "HTJ2K and JPEG 2000, through htscope"

    def _open(self) -> None:
        try:
            source = Source(self.fp, lazy=True)  # type: ignore[arg-type]
            self._header, self._appearance = source.info, source._appearance()
        except Error as error:
            raise OSError(str(error)) from error
        mode = mode_of(self._appearance)
        if mode is None and is_deep(self._appearance):
            raise OSError("Pillow has no mode for several deep channels; use htscope.decode()")
        if mode is None:
            # That passes the file on to Pillow's own decoder.
            raise SyntaxError("the picture is not grey, RGB or CMYK")
        if self._header["block_coder"] == "classic":
            self.format = "JPEG2000"
        self._mode, self.layers = mode, 0
        self._choose(0)
        notes = self._appearance["notes"]
        resolution, exif = notes["resolution"], notes["exif"]
        found = {
            "icc_profile": notes["icc_profile"],
            "dpi": resolution and (resolution[0] * INCH, resolution[1] * INCH),
            "exif": exif and EXIF_PREFIX + exif,
            "xmp": notes["xmp"],
            "comment": "\n".join(self._header["comments"]).encode(),
        }
        self.info.update({key: value for key, value in found.items() if value})

    def _size_at(self, reduction: int) -> tuple[int, int]:
        sides = zip(
            self._header["origin"], (self._header["width"], self._header["height"]), strict=True
        )
        width, height = (
            (-start >> reduction) - (-start - side >> reduction) for start, side in sides
        )
        return width, height

    def _choose(self, reduction: int) -> None:
        self._reduction, self._size = reduction, self._size_at(reduction)
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, *self._size), 0, (self,))]

    @property
    def reduce(self) -> Any:
        """Until it is set, this is the method of all images, as with Pillow's own JPEG 2000."""
        return self._reduction if self.tile and self._reduction else super().reduce

    @reduce.setter
    def reduce(self, reduction: int) -> None:
        if not self.tile or not 0 <= reduction <= self._header["levels"]:
            raise ValueError(
                f"set reduce before loading, to between 0 and {self._header['levels']}"
            )
        self._choose(reduction)

    def draft(
        self, mode: str | None, size: tuple[int, int] | None
    ) -> tuple[str, tuple[int, int, float, float]] | None:
        """Choose the lowest resolution that has at least this size."""
        if not self.tile or self._reduction or not size:
            return None
        (width, height), levels = self.size, range(self._header["levels"] + 1)
        wanted = np.maximum(size, 1)
        self._choose(max((it for it in levels if all(self._size_at(it) >= wanted)), default=0))
        scale = 1 << self._reduction
        return self.mode, (0, 0, min(width / scale, self.width), min(height / scale, self.height))


class _Decoding(ImageFile.PyDecoder):
    _pulls_fd = True

    def decode(self, buffer: object) -> tuple[int, int]:
        (image,) = self.args
        assert self.fd is not None
        is_plain = {(bits, is_signed) for bits, is_signed, _ in image._appearance["depths"]} == {
            (8, False)
        }
        layout = "interleaved" if is_plain else "components"
        options = {
            **_options,
            "picture": True,
            "layout": layout,
            "allow_partial": bool(ImageFile.LOAD_TRUNCATED_IMAGES),
        }
        try:
            with _labelled(image.filename), without("region", "frame", "layout"):
                pixels, reduction = _reduced(
                    Decoder._kept(options), self.fd.read(), image._reduction, image.layers or None
                )
        except Error as error:
            raise OSError(str(error)) from error
        if not is_plain:
            pixels = in_mode(pixels, image._appearance, image.mode)
        raw, raw_mode = (
            pixels.data.cast("B"),
            {"I": "I;32S", "F": "F;32F"}.get(image.mode, image.mode),
        )
        if reduction < image._reduction:
            larger = Image.frombytes(image.mode, image._size_at(reduction), raw, "raw", raw_mode)
            raw = larger.resize(image.size, Image.Resampling.BOX).tobytes("raw", raw_mode)
        self.set_as_raw(raw, raw_mode)
        return -1, 0


def _reduced(decoder: Decoder, file: bytes, most: int, layers: int | None) -> tuple[Any, int]:
    """Return the pixels at the greatest reduction up to `most` that works, and that reduction.

    A tile or a component can have fewer wavelet levels than the file's header states.
    """
    try:
        return decoder.decode(file, reduce=most, layers=layers), most
    except Error as error:
        if not most or error.kind != "invalid_request":
            raise
    return _reduced(decoder, file, most - 1, layers)


def _save(image: Image.Image, file: IO[bytes] | io.BufferedIOBase, path: str | bytes) -> None:
    if image.mode not in SAVED:
        raise OSError(f"cannot write mode {image.mode} as {FORMAT}; convert the image to RGB")
    asked, pixels = image.encoderinfo, np.asarray(image)
    is_bare = os.fsdecode(path).lower().endswith((".jhc", ".j2c", ".j2k"))
    options: dict[str, Any] = {
        **_options,
        "layout": "interleaved",
        "container": "codestream" if is_bare else "jph",
    }
    if options.get("backend") == "wgpu":
        options["backend"] = "cpu"
    if image.mode == "1":
        pixels, options["bit_depth"] = pixels.astype(np.uint8), 1
    options |= {key: asked[key] for key in asked.keys() & EncoderOptions.__annotations__.keys()}
    with _labelled(path):
        file.write(
            Encoder._kept(options)._run([pixels], False, False, _notes(image.info | asked))[0]
        )


def _notes(said: dict[Any, Any]) -> "Notes":
    dpi, exif, xmp = said.get("dpi"), said.get("exif"), said.get("xmp")
    exif = exif.tobytes() if isinstance(exif, Image.Exif) else exif
    return {
        "icc_profile": said.get("icc_profile") or None,
        "resolution": [float(each) / INCH for each in dpi] if dpi and all(dpi) else None,
        "exif": exif.removeprefix(EXIF_PREFIX) if exif else None,
        "xmp": xmp.encode() if isinstance(xmp, str) else xmp or None,
    }
