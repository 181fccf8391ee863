"""Decoding."""

import operator
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from . import _native, _profile
from ._arrays import CudaArray, cuda_device_of, is_tensor
from ._codec import Codec, label, settle
from ._errors import InputError, blame, warn_of_image
from ._keywords import parts_in_requests
from ._native import DeviceArray
from ._options import DecoderOptions
from ._read_ahead import DEFAULT_READ_AHEAD, images_of
from ._source import Input, Region, Request, require_several

# With layout="components" an image is a list of arrays, which type hints cannot express here.
HostImage = NDArray[Any] | Any
DeviceImage = DeviceArray | Any


class Decoder(Codec[_native.Decoder]):
    """Decodes HTJ2K and JPEG 2000. It keeps its threads and memory between calls.

    Threads that share a decoder take turns. It can be pickled, and inherited over a fork.

    Options:
        backend: "auto"; "cpu"; "cuda", which runs on an NVIDIA GPU or fails; or "wgpu", which
            decodes HTJ2K integers of up to 16 bits on any GPU.
        device: the GPU's number, 0 by default; or several, which then share the images.
        threads: the most threads to use; by default one for each processor.
        max_memory: the bytes that one image may take; 8 GiB by default.
        layout: "interleaved" gives (height, width, channels), "planar" (channels, height, width),
            and "components" a list of (height, width). An image with one channel has no channel
            axis.
        picture: apply the file's palette, channel order, upsampling and colours, as the command
            does for a picture file.
        allow_partial: decode as much as possible of a damaged file, with a `PartialImageWarning`.
        unfused: run the stages separately, so that the profile can time each.
    """

    def __init__(self, **options: Unpack[DecoderOptions]) -> None:
        super().__init__(_native.Decoder, options)

    @overload
    def decode(
        self,
        source: Input,
        *,
        region: Region | None = None,
        reduce: int = 0,
        layers: int | None = None,
        frame: int | None = None,
        to_device: Literal[False] = False,
    ) -> HostImage: ...
    @overload
    def decode(
        self,
        source: Input,
        *,
        region: Region | None = None,
        reduce: int = 0,
        layers: int | None = None,
        frame: int | None = None,
        to_device: bool,
    ) -> DeviceImage: ...
    def decode(
        self,
        source: Input,
        *,
        region: Region | None = None,
        reduce: int = 0,
        layers: int | None = None,
        frame: int | None = None,
        to_device: bool = False,
    ) -> Any:
        """Decode a path, bytes, a buffer, a binary file object, a `Source` or a `Request`.

        Returns a NumPy array, or with `to_device` a `DeviceArray`. The other arguments have the
        same meaning as in a `Request`. If only a part of the image is wanted, a seekable file
        object is read by range.
        """
        if not isinstance(source, Request):
            source = Request(source, region, reduce, layers, frame)
        elif reduce or any(part is not None for part in (region, layers, frame)):
            raise TypeError("a Request names its own part; put region and the like into it")
        return self._run([source], False, to_device, False)[0]

    def decode_batch(
        self, sources: Iterable[Input], *, to_device: bool = False, return_exceptions: bool = False
    ) -> list[Any]:
        """Decode images as one batch, which is far faster for small images.

        The images may differ in any way. The first failure is raised. With `return_exceptions`, the
        list holds the exception in place of each image that failed.
        """
        return self._run(_listed(sources), True, to_device, return_exceptions)

    def decode_iter(
        self,
        sources: Iterable[Input],
        *,
        to_device: bool = False,
        return_exceptions: bool = False,
        read_ahead: int = DEFAULT_READ_AHEAD,
    ) -> Generator[Any, None, None]:
        """Yield the images of any iterable, in order, while later ones are read and decoded.

        At most `read_ahead` sources are taken before their images are asked for, and fewer if they
        are large. A failure is raised when its image is due, and ends the iteration. With
        `return_exceptions`, it is yielded instead. Closing or dropping the generator stops the
        work.
        """
        require_several(sources, "decode")
        if operator.index(read_ahead) < 1:
            raise InputError(f"read_ahead={read_ahead} is not possible; give 1 or more files")
        remaining = iter(sources)
        return images_of(self._native.stream(to_device, read_ahead), remaining, return_exceptions)

    def decode_into(self, sources: Iterable[Input], out: Any) -> None:
        """Decode a batch into `out[0]`, `out[1]`, ..., which must match in shape and type.

        `out` is a NumPy array, a PyTorch tensor on any device, or any array in CUDA memory. In CUDA
        memory, its rows must be contiguous. After an error, its contents are undefined.
        """
        inputs, device = _listed(sources), cuda_device_of(out)
        if self._options.get("layout") == "components":
            raise InputError('layout="components" gives lists; use "planar" to fill an array')
        if device is not None:
            began, native = _profile.begin(), self._reaching({device})._native
            with parts_in_requests():
                outcome = native.fill_device(inputs, CudaArray(out, device), began > 0, True)
            self._finish(outcome, began, inputs, True, False)
        elif is_tensor(out):
            # A tensor in host memory is not copied here, so it is filled in place.
            on_host = out.detach().cpu()
            self._fill_host(inputs, on_host.numpy())
            if out.device.type != "cpu":
                out.copy_(on_host)
        else:
            self._fill_host(inputs, out)

    def _fill_host(self, inputs: list[Input], out: object) -> None:
        if not isinstance(out, np.ndarray):
            raise TypeError("out must be a NumPy array, a PyTorch tensor, or an array on a GPU")
        if out.shape[:1] != (len(inputs),) or not out.flags.writeable:
            cause = f"out, of shape {out.shape}, cannot take {len(inputs)} images"
            raise InputError(f"{cause}; give a writable array whose first axis counts them")
        began = _profile.begin()
        outcome = None
        # A subclass may do more on assignment than write the memory, as a masked array does.
        if type(out).__setitem__ is np.ndarray.__setitem__:
            with parts_in_requests():
                outcome = self._native.fill_host(inputs, out, began > 0, True)
        if outcome:
            self._finish(outcome, began, inputs, True, False)
        else:
            self._fill_by_copying(inputs, out)

    def _fill_as_coded(self, inputs: Sequence[Input], out: NDArray[Any] | DeviceArray) -> list[Any]:
        """Fill a new array with the raw samples, and return an error or None for each image.

        There are no warnings about unapplied conversions, since the caller applies the DICOM
        header.
        """
        began, native = _profile.begin(), self._native
        fill = native.fill_device if isinstance(out, DeviceArray) else native.fill_host
        with parts_in_requests():
            outcome = fill(inputs, out, began > 0, False)
        assert outcome is not None
        return self._finish(outcome, began, inputs, True, True)

    def _fill_by_copying(self, inputs: list[Input], out: NDArray[Any]) -> None:
        images = self._run(inputs, True, False, False)
        for number, image in enumerate(images):
            if (image.shape, image.dtype) != (out.shape[1:], out.dtype):
                cause = f"the image is {list(image.shape)} of {image.dtype}"
                error = InputError(
                    f"{cause}; give out that shape after its first axis, and that type"
                )
                raise blame(error, label(inputs, number, True))
            out[number], images[number] = image, None

    def _run(
        self, inputs: Sequence[Input], batch: bool, to_device: bool, return_exceptions: bool
    ) -> list[Any]:
        began = _profile.begin()
        call = self._native.to_device if to_device else self._native.to_host
        with parts_in_requests(batch):
            outcome = call(inputs, batch, began > 0)
        return self._finish(outcome, began, inputs, batch, return_exceptions)

    def _finish(
        self,
        outcome: tuple[list[Any], list[tuple[int, bool, str]], str | None],
        began: int,
        inputs: Sequence[Input],
        batch: bool,
        return_exceptions: bool,
        path: str | None = None,
    ) -> list[Any]:
        results, notes, report = outcome
        _profile.add(report, path or ("decode_batch" if batch else "decode"), began)
        for number, is_partial, text in notes:
            warn_of_image(label(inputs, number, batch), is_partial, text)
        return settle(results, inputs, batch, return_exceptions)


def _listed(sources: Iterable[Input]) -> list[Input]:
    require_several(sources, "decode")
    return list(sources)


@overload
def decode(
    source: Input,
    *,
    region: Region | None = None,
    reduce: int = 0,
    layers: int | None = None,
    frame: int | None = None,
    to_device: Literal[False] = False,
    **options: Unpack[DecoderOptions],
) -> HostImage: ...
@overload
def decode(
    source: Input,
    *,
    region: Region | None = None,
    reduce: int = 0,
    layers: int | None = None,
    frame: int | None = None,
    to_device: bool,
    **options: Unpack[DecoderOptions],
) -> DeviceImage: ...
def decode(
    source: Input,
    *,
    region: Region | None = None,
    reduce: int = 0,
    layers: int | None = None,
    frame: int | None = None,
    to_device: bool = False,
    **options: Unpack[DecoderOptions],
) -> Any:
    """`Decoder(**options).decode(...)`, on a decoder that this thread keeps."""
    return Decoder._kept(options).decode(
        source, region=region, reduce=reduce, layers=layers, frame=frame, to_device=to_device
    )


def decode_batch(
    sources: Iterable[Input],
    *,
    to_device: bool = False,
    return_exceptions: bool = False,
    **options: Unpack[DecoderOptions],
) -> list[Any]:
    """`Decoder(**options).decode_batch(...)`, on a decoder that this thread keeps."""
    decoder = Decoder._kept(options)
    return decoder.decode_batch(sources, to_device=to_device, return_exceptions=return_exceptions)


def decode_iter(
    sources: Iterable[Input],
    *,
    to_device: bool = False,
    return_exceptions: bool = False,
    read_ahead: int = DEFAULT_READ_AHEAD,
    **options: Unpack[DecoderOptions],
) -> Generator[Any, None, None]:
    """`Decoder(**options).decode_iter(...)`, on a decoder that this thread keeps."""
    return Decoder._kept(options).decode_iter(
        sources, to_device=to_device, return_exceptions=return_exceptions, read_ahead=read_ahead
    )
