"""HTJ2K (JPEG 2000 Part 15) on the GPU and the CPU, with a profiler in every stage.

`htscope.dask` spreads the work over a cluster, and is imported separately.
"""

from ._decoder import Decoder, decode, decode_batch, decode_iter
from ._devices import adapters, devices, profiler_start, profiler_stop
from ._dicom import read_series, register_pydicom
from ._encoder import Encoder, encode, encode_batch
from ._errors import CudaError, Error, InputError, OutOfMemoryError, PartialImageWarning, WgpuError
from ._native import VERSION, DeviceArray
from ._profile import Profile, flush_profile, label, profile
from ._source import Request, Source, info
from ._transcoder import Transcoder, transcode

__version__ = VERSION
del VERSION

__all__ = [
    "CudaError",
    "Decoder",
    "DeviceArray",
    "Encoder",
    "Error",
    "InputError",
    "OutOfMemoryError",
    "PartialImageWarning",
    "Profile",
    "Request",
    "Source",
    "Transcoder",
    "WgpuError",
    "adapters",
    "decode",
    "decode_batch",
    "decode_iter",
    "devices",
    "encode",
    "encode_batch",
    "flush_profile",
    "info",
    "label",
    "profile",
    "profiler_start",
    "profiler_stop",
    "read_series",
    "register_pydicom",
    "transcode",
]
