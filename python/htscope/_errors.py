"""The exceptions and warnings."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Error(Exception):
    """A failure of the codec. The message ends with what to do about it."""

    kind: str = "invalid_request"
    """`unknown_format`, `truncated`, `corrupt`, `unsupported`, `limit`, `invalid_request`,
    `io`, `cuda_unavailable`, `cuda`, `wgpu_unavailable` or `wgpu`."""
    offset: int | None = None
    """The position in the file at which the fault was found."""


class InputError(Error, ValueError):
    """The file, the pixels or the options are at fault, or they exceed a limit."""


class OutOfMemoryError(InputError, MemoryError):
    """The system or the GPU has too little memory for the work, or a thread cannot start."""


class FileError(Error, OSError):
    """A file cannot be read or written, or has changed while it was being read."""


class CudaError(Error, RuntimeError):
    """There is no usable NVIDIA GPU, or it has failed."""


class WgpuError(Error, RuntimeError):
    """wgpu has no usable adapter, or the adapter has failed."""


class PartialImageWarning(UserWarning):
    """With `allow_partial`, an image lacks some of its data."""


def from_native(kind: str, message: str, offset: int | None, is_out_of_memory: bool) -> Error:
    error: Error
    if is_out_of_memory:
        error = OutOfMemoryError(message)
    elif kind == "Io":
        error = FileError(message)
    elif kind.startswith("Wgpu"):
        error = WgpuError(message)
    else:
        error = CudaError(message) if kind.startswith("Cuda") else InputError(message)
    error.kind, error.offset = re.sub(r"\B([A-Z])", r"_\1", kind).lower(), offset
    return error


def blame(error: Exception, culprit: str) -> Exception:
    """Start the message of one of our errors with the name of its input."""
    if culprit and isinstance(error, Error | TypeError):
        error.args = (f"{culprit}: {error}",)
    return error


_collected: ContextVar[set[str] | None] = ContextVar("collected", default=None)


@contextmanager
def collected_warnings() -> Iterator[set[str]]:
    """Collect this thread's warnings in a set, instead of issuing them.

    `warnings.catch_warnings` cannot do this, because its state is shared by all threads.
    """
    messages: set[str] = set()
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside the package."""
    if (messages := _collected.get()) is not None:
        return messages.add(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("htscope."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_of_image(name: str, is_partial: bool, message: str) -> None:
    """Warn about an image, naming it only if it is partial.

    Without the name, Python shows any other warning just once for a job.
    """
    if is_partial:
        warn(f"{name or 'the file'}: {message}", PartialImageWarning)
    else:
        warn(message)
