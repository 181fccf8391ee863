"""A codec for Zarr 3 arrays: `zarr.create_array(..., serializer=Htj2k(), compressors=None)`."""

import asyncio
import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

try:
    from zarr.abc.codec import ArrayBytesCodec
    from zarr.registry import register_codec
except ImportError as error:
    raise ImportError("this needs Zarr 3: pip install 'htscope[zarr]'") from error

from ._decoder import decode
from ._encoder import encode
from ._errors import InputError
from ._options import EncoderOptions
from ._source import Source

__all__ = ["Htj2k"]

_NAME = "htscope.htj2k"
_MOST_COMPONENTS = 16384
# An axis no longer than this holds channels or a few slices, and is not a side of the picture.
_SHORT_AXIS = 4


@dataclass(frozen=True, kw_only=True)
class Htj2k(ArrayBytesCodec):
    """Stores each chunk as one HTJ2K codestream, without loss by default.

    The picture's rows and columns are the chunk's last two axes that are longer than 4. Each place
    along its other axes is a component, and components are coded independently.

    Options:
        colour_transform: code the first three components as luma and chroma, for RGB arrays.
        qstep: code integers with loss, with this fraction of their type's range as the step.
    """

    colour_transform: bool = False
    qstep: float | None = None

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": _NAME,
            "configuration": {key: value for key, value in asdict(self).items() if value},
        }

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: object) -> None:
        native = dtype.to_native_dtype()
        if native.kind not in "buif" or native.itemsize > 4:
            raise InputError(f"HTJ2K cannot hold {native}; use integers or floats of up to 32 bits")
        if self.qstep is not None and native.kind not in "ui":
            raise InputError(f"{native} cannot be coded with loss; leave qstep out")

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: object) -> int:
        raise NotImplementedError

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        coded = await asyncio.to_thread(self._encode_chunk, chunk_data.as_numpy_array())
        return chunk_spec.prototype.buffer.from_bytes(coded)

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        dtype = chunk_spec.dtype.to_native_dtype()
        chunk = await asyncio.to_thread(
            _decode_chunk, chunk_data.to_bytes(), chunk_spec.shape, dtype
        )
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)

    def _encode_chunk(self, chunk: NDArray[Any]) -> bytes:
        order, planes = _arrangement(chunk.shape)
        options: EncoderOptions = {"layout": "planar", "colour_transform": self.colour_transform}
        if self.qstep is not None:
            options["qstep"] = self.qstep
        return encode(
            chunk.transpose(order).reshape(planes).astype(_coded_type(chunk.dtype), copy=False),
            **options,
        )


def _arrangement(shape: tuple[int, ...]) -> tuple[list[int], tuple[int, int, int]]:
    """Return the axes with the picture's sides last, and the components, rows and columns."""
    by_preference = sorted(range(len(shape)), key=lambda axis: (shape[axis] > _SHORT_AXIS, axis))
    order = sorted(by_preference[:-2]) + sorted(by_preference[-2:])
    *others, rows, columns = (1, 1, *(shape[axis] for axis in order))
    count = math.prod(others)
    # Too many components for a codestream are stacked into one.
    return order, (count, rows, columns) if count <= _MOST_COMPONENTS else (
        1,
        count * rows,
        columns,
    )


def _coded_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def _decode_chunk(coded: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    (order, planes), source = _arrangement(shape), Source(coded)
    header = source.info
    is_right_size = (len(header["components"]), header["height"], header["width"]) == planes
    samples = decode(source, layout="planar") if is_right_size else None
    if samples is None or samples.dtype != _coded_type(dtype):
        raise InputError(f"a chunk does not hold {shape} of {dtype}; restore it from a copy")
    return (
        samples.reshape([shape[axis] for axis in order])
        .transpose(np.argsort(order))
        .astype(dtype, copy=False)
    )


# An installed package is found through its entry point, and any other through this.
register_codec(_NAME, Htj2k)
