"""The keyword arguments of decoders, encoders and transcoders."""

from collections.abc import Sequence
from typing import Literal, TypedDict

Layout = Literal["interleaved", "planar", "components"]
Size = tuple[int, int]


class _Resources(TypedDict, total=False):
    backend: Literal["auto", "cpu", "cuda", "wgpu"]
    device: int | Sequence[int]
    threads: int
    max_memory: int


class RunOptions(_Resources, total=False):
    unfused: bool


class _Common(RunOptions, total=False):
    layout: Layout


class _Structure(TypedDict, total=False):
    container: Literal["codestream", "jph"]
    levels: int
    block: Size
    tile: Size
    precincts: Sequence[Size]
    order: Literal["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"]
    tlm: bool
    plt: bool


class DecoderOptions(_Common, total=False):
    allow_partial: bool
    picture: bool


class EncoderOptions(_Common, _Structure, total=False):
    bit_depth: int
    qstep: float
    quality: int
    bpp: float
    irreversible: bool
    colour_transform: bool


class TranscodeOptions(_Resources, _Structure, total=False):
    pass


class MigrateOptions(RunOptions, total=False):
    progressive: bool


def require_run_options(options: RunOptions) -> None:
    """Refuse other options, for functions that choose the layout and allow no partial results."""
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{unknown.pop()}'")
