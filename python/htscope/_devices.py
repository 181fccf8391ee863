"""The GPUs, and NVIDIA's profilers on them."""

import json
from typing import Any

from . import _native
from ._errors import CudaError, WgpuError

_captures: dict[int, _native.Capture] = {}


def devices() -> list[dict[str, Any]]:
    """List CUDA's GPUs, each with its `index`, `name`, `uuid`, `memory_bytes` and more.

    This starts the driver, which a process that is forked later cannot use. If the list is empty,
    `Decoder(backend="cuda")` says why.
    """
    try:
        found: list[dict[str, Any]] = json.loads(_native.devices())
    except CudaError as error:
        if error.kind != "cuda_unavailable":
            raise
        return []
    return found


def adapters() -> list[dict[str, Any]]:
    """List wgpu's GPUs, each with its `index`, `name`, `api`, `is_hardware` and `can_time`.

    This starts their drivers, which a process that is forked later cannot use. If the list is
    empty, `Decoder(backend="wgpu")` says why.
    """
    try:
        found: list[dict[str, Any]] = json.loads(_native.adapters())
    except WgpuError:
        return []
    return found


def profiler_start(device: int = 0) -> None:
    """Call `cuProfilerStart`, so that Nsight Systems and Compute can capture from here on."""
    _captures[device] = _native.Capture(device)


def profiler_stop(device: int = 0) -> None:
    """End what `profiler_start` began, if anything."""
    _captures.pop(device, None)
