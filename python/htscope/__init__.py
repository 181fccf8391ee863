"""HTJ2K (JPEG 2000 Part 15) on the GPU and the CPU, with a profiler in every stage.

Two modules are imported separately: `htscope.dask` spreads the work over a cluster, and
`htscope.zarr` has a codec for Zarr arrays.
"""

from ._decoder import Decoder, decode, decode_batch, decode_iter
from ._devices import adapters, devices, profiler_start, profiler_stop
from ._dicom import Geometry, encode_dataset, read_series, register_pydicom
from ._encoder import Encoder, encode, encode_batch
from ._errors import CudaError, Error, InputError, OutOfMemoryError, PartialImageWarning, WgpuError
from ._native import VERSION, DeviceArray
from ._pillow import register_pillow
from ._profile import Profile, flush_profile, label, profile
from ._slide import Slide, SlideLevel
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
    "Geometry",
    "InputError",
    "OutOfMemoryError",
    "PartialImageWarning",
    "Profile",
    "Request",
    "Slide",
    "SlideLevel",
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
    "encode_dataset",
    "flush_profile",
    "info",
    "label",
    "profile",
    "profiler_start",
    "profiler_stop",
    "read_series",
    "register_pillow",
    "register_pydicom",
    "transcode",
]
