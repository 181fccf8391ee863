"""Decoding, encoding and transcoding of many files."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np
from distributed import Client

from .. import _source
from .._decoder import decode_batch
from .._encoder import Encoder, encode_batch
from .._keywords import without
from .._native import Job
from .._options import EncoderOptions, Layout, RunOptions, TranscodeOptions, require_run_options
from .._profile import label
from .._transcoder import Transcoder
from ._run import Run
from ._schedule import Inputs, pair_up, run_all
from ._task import Operation

BATCH = 16
EXTENSIONS = {"jph": ".jph", "codestream": ".j2c"}
AFTER_TRANSCODING = dict.fromkeys([".jp2", ".jpx", ".jpf"], ".jph") | {
    ".j2k": ".j2c",
    ".jpc": ".j2c",
}


def decode_files(
    client: Client,
    inputs: Inputs,
    folder: _source.Path,
    *,
    reduce: int = 0,
    layout: Layout = "interleaved",
    batch: int = BATCH,
    **options: Unpack[RunOptions],
) -> Run:
    """Decode each input to a `.npy` file in `folder`, with `batch` files in a task.

    With `layout="components"` the output is a `.npz` file, with an array for each component.

    A bad file does not stop the others, and is listed in the result. A repeated run skips the
    finished outputs. The options are as for `Decoder`. By default each GPU goes to one worker, and
    the other workers use the CPU.
    """
    require_run_options(options)
    extension, save = (".npz", _save_list) if layout == "components" else (".npy", np.save)
    operation = Operation(partial(_decode, reduce), save, {**options, "layout": layout})
    pairs = pair_up(inputs, folder, lambda source: _renamed(source, extension))
    return run_all(client, pairs, operation, batch, {"operation": "decode", "reduce": reduce})


def encode_files(
    client: Client,
    inputs: Inputs,
    folder: _source.Path,
    *,
    read: Callable[[Path], object] = np.load,
    batch: int = BATCH,
    **options: Unpack[EncoderOptions],
) -> Run:
    """Encode the array that `read` gives for each input to a file in `folder`, by default `.jph`.

    It runs as `decode_files` does, and the options are as for `Encoder`.
    """
    options.setdefault("container", "jph")
    # Impossible options fail here, before the folder is touched.
    Encoder._kept({**options, "backend": "cpu"})
    operation = Operation(partial(_encode, read), _write, dict(options))
    pairs = pair_up(inputs, folder, lambda it: _renamed(it, EXTENSIONS[options["container"]]))
    return run_all(client, pairs, operation, batch, {"operation": "encode"})


def transcode_files(
    client: Client,
    inputs: Inputs,
    folder: _source.Path,
    *,
    batch: int = BATCH,
    **options: Unpack[TranscodeOptions],
) -> Run:
    """Re-code each input as HTJ2K, to a file in `folder`. A DICOM file keeps its name.

    It runs as `decode_files` does, and the options are as for `Transcoder`, but `backend` is "cpu"
    by default.
    """

    def name_for(source: Path) -> str:
        wanted = EXTENSIONS.get(options.get("container", ""))
        extension = wanted or AFTER_TRANSCODING.get(source.suffix.lower())
        return _renamed(source, extension) if extension else source.name

    operation = Operation(_transcode, _write, {"backend": "cpu", **options})
    pairs = pair_up(inputs, folder, name_for)
    return run_all(client, pairs, operation, batch, {"operation": "transcode"})


def _renamed(source: Path, extension: str) -> str:
    """Replace the extension. A numeric one is kept, since DICOM files are often named by UIDs."""
    return (source.name if source.suffix[1:].isdigit() else source.stem) + extension


def _write(file: IO[bytes], content: bytes) -> None:
    file.write(content)


def _save_list(file: IO[bytes], arrays: list[Any]) -> None:
    np.savez(file, *arrays)


def _decode(reduce: int, sources: list[Path], options: dict[str, Any]) -> list[Any]:
    requests = [_source.Request(source, reduce=reduce) for source in sources]
    with without("region", "layers", "frame"):
        return decode_batch(requests, return_exceptions=True, **options)


def _encode(
    read: Callable[[Path], object], sources: list[Path], options: dict[str, Any]
) -> list[Any]:
    images = [_attempt(read, source) for source in sources]
    readable = [image for image in images if not isinstance(image, Exception)]
    with label(sources[0]) if len(sources) == 1 else nullcontext():
        files = iter(encode_batch(readable, return_exceptions=True, **options))
    return [image if isinstance(image, Exception) else next(files) for image in images]


def _read_counted(read: Callable[[Path], object], source: Path) -> object:
    job = Job.current()
    image = job.during("read", lambda: read(source))
    job.count(bytes_read=source.stat().st_size)
    return image


def _transcode(sources: list[Path], options: dict[str, Any]) -> list[Any]:
    return Transcoder._kept(options).transcode_batch(sources, return_exceptions=True)


def _attempt(read: Callable[[Path], object], source: Path) -> object:
    try:
        return _read_counted(read, source)
    # The caller's reader may raise anything.
    except Exception as error:
        return error
