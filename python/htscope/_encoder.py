"""Encoding."""

from collections.abc import Iterable
from typing import Any, Unpack

from . import _native, _profile
from ._arrays import CudaArray, cuda_device_of, readable
from ._codec import Codec, settle
from ._errors import warn
from ._options import EncoderOptions


class Encoder(Codec[_native.Encoder]):
    """Encodes HTJ2K, without loss by default. It keeps its threads and memory between calls.

    Threads that share an encoder take turns. It can be pickled, and inherited over a fork.

    Options:
        qstep, quality, bpp: give at most one. `qstep` is a quantisation step (0.00001 to 0.5 of the
            samples' range), `quality` a visual quality (1 to 100), and `bpp` the most bits for each
            pixel.
        irreversible: with `bpp`, use the 9/7 wavelet even where lossless coding would fit.
        bit_depth: the bits in use, if fewer than the samples' type has.
        layout: the order of the array's axes, as for `Decoder`. With "components" an image is a
            list of arrays, of which the later ones may be subsampled.
        container: "codestream", the default, or "jph".
        levels, block, tile, precincts, order, tlm, plt: the codestream's structure, as on the
            command line. Sizes are (width, height).
        colour_transform: code the first three channels as luma and chroma; on by default.
        backend, device, threads, max_memory, unfused: as for `Decoder`.
    """

    def __init__(self, **options: Unpack[EncoderOptions]) -> None:
        super().__init__(_native.Encoder, options)

    def encode(self, image: object) -> bytes:
        """Encode an array of integers or floats of up to 32 bits, in host memory or on a GPU.

        An array in CUDA memory is encoded on the GPU that holds it, whatever `device` is. The array
        must not be written to during the call.
        """
        coded: bytes = self._run([image], False, False)[0]
        return coded

    def encode_batch(
        self, images: Iterable[object], *, return_exceptions: bool = False
    ) -> list[Any]:
        """Encode images as one batch, which is far faster for small images.

        Returns a list of bytes. The first failure is raised. With `return_exceptions`, the list
        holds the exception in place of each image that failed.
        """
        return self._run(list(images), True, return_exceptions)

    def _run(
        self,
        images: list[Any],
        batch: bool,
        return_exceptions: bool,
        notes: "_native.Notes | None" = None,
    ) -> list[Any]:
        began = _profile.begin()
        prepared = [self._arrays_of(image) for image in images]
        arrays = [each for each in prepared if isinstance(each, list)]
        devices = {each.device for image in arrays for each in image if isinstance(each, CudaArray)}
        native = self._reaching(devices)._native
        files, warnings, report = native.encode(arrays, batch, began > 0, notes)
        coded = iter(files)
        results = [next(coded) if isinstance(each, list) else each for each in prepared]
        _profile.add(report, "encode_batch" if batch else "encode", began)
        for message in warnings:
            warn(message)
        return settle(results, images, batch, return_exceptions)

    def _arrays_of(self, image: Any) -> list[object] | Exception:
        is_listed = self._options.get("layout") == "components"
        try:
            return [readable(each) for each in (image if is_listed else [image])]
        except (TypeError, ValueError) as error:
            return error


def _encoder_for(images: list[object], options: EncoderOptions) -> Encoder:
    """Make the first image's GPU the default `device`, so that GPU 0 is not started in vain."""
    first = images[0] if images else None
    device = cuda_device_of(first[0] if isinstance(first, list | tuple) and first else first)
    return Encoder._kept({"device": device, **options} if device else options)


def encode(image: object, **options: Unpack[EncoderOptions]) -> bytes:
    """`Encoder(**options).encode(image)`, on an encoder that this thread keeps."""
    return _encoder_for([image], options).encode(image)


def encode_batch(
    images: Iterable[object], *, return_exceptions: bool = False, **options: Unpack[EncoderOptions]
) -> list[Any]:
    """`Encoder(**options).encode_batch(...)`, on an encoder that this thread keeps."""
    listed = list(images)
    return _encoder_for(listed, options).encode_batch(listed, return_exceptions=return_exceptions)
