"""Finds out who keeps a CUDA stream alive. DLPack gives only its handle."""

import sys

# CUDA's per-thread stream. This handle would mean another stream on the thread that drops the
# pixels.
_PER_THREAD_STREAM = 2


def keeper(handle: int, device: int) -> object | None:
    """Return an object that keeps the stream valid, if it is PyTorch's or CuPy's own."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    found: object = None
    if torch and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(device)
        # PyTorch's own streams, unlike those that it only wraps, have odd ids and last for ever.
        if stream.cuda_stream == handle and stream.stream_id % 2:
            found = stream
    if cupy and handle != _PER_THREAD_STREAM:
        stream = cupy.cuda.get_current_stream(device)
        if stream.ptr == handle and type(stream) is cupy.cuda.Stream:
            found = stream
    return found
