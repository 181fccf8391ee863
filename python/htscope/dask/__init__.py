"""Lazy arrays, and work on many files, on any Dask cluster whose workers can reach the paths."""

try:
    import dask.array as _array  # noqa: F401
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise ImportError("htscope.dask needs Dask: pip install 'htscope[dask]'") from error

from ._arrays import read_image, read_series
from ._files import decode_files, encode_files, transcode_files
from ._migration import migrate
from ._run import Run

__all__ = [
    "Run",
    "decode_files",
    "encode_files",
    "migrate",
    "read_image",
    "read_series",
    "transcode_files",
]
