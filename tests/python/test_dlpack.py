"""DLPack and stream order in the simulator, which runs a stream's work as late as it may."""

import gc
import pickle
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import htscope
from simulator import (
    CPU,
    CUDA,
    IS_COPIED,
    CudaArray,
    OldCudaArray,
    array_at,
    call,
    counter,
    flagged,
    flags_of,
    from_dlpack,
    make,
    upload,
)
from support import GREY, SMALL, TESTDATA, assert_same, needs_simulator, noise, openjpeg_decode

pytestmark = needs_simulator
NON_BLOCKING = 1


@pytest.mark.parametrize("max_version", [None, (1, 0), (2, 0)])
@pytest.mark.parametrize("path", [SMALL, GREY, TESTDATA / "part1-rgb8.j2c"])
def test_a_consumer_sees_the_pixels_at_our_pointer(path, max_version):
    expected, image = openjpeg_decode(path), htscope.decode(path, to_device=True)
    assert (image.shape, image.dtype, image.device) == (expected.shape, expected.dtype, 0)
    assert image.__dlpack_device__() == (2, 0)
    taken = from_dlpack(image, max_version=max_version)
    assert taken.ctypes.data == image.ptr
    assert_same(taken, expected)
    assert_same(image.to_host(), expected)
    assert_same(np.from_dlpack(image, device="cpu"), expected)


def test_components_on_the_device():
    path = TESTDATA / "yuv420.j2c"
    planes = htscope.decode(path, layout="components", to_device=True)
    for plane, expected in zip(planes, htscope.decode(path, layout="components"), strict=True):
        assert_same(from_dlpack(plane), expected)
        assert_same(plane.to_host(), expected)
    coded = htscope.encode(planes, layout="components")
    assert coded == htscope.encode([each.to_host() for each in planes], layout="components")


def test_pixels_on_the_device_do_not_pass_for_the_hosts():
    image = htscope.decode(GREY, to_device=True)
    for misuse in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match="to_host"):
            misuse(image)
    for elsewhere in ({"dl_device": (CPU, 0), "copy": False}, {"dl_device": (CUDA, 1)}):
        with pytest.raises(BufferError, match="cop"):
            image.__dlpack__(**elsewhere)


@pytest.mark.parametrize("copy", [None, False, True])
def test_a_copy_is_made_and_flagged_only_if_it_is_asked_for(copy):
    path = TESTDATA / "yuv420.j2c"
    plane = htscope.decode(path, layout="components", to_device=True)[1]
    expected = plane.to_host()
    assert flags_of(plane.__dlpack__(max_version=(1, 0), copy=copy)) == (IS_COPIED if copy else 0)
    taken = from_dlpack(plane, max_version=(1, 0), copy=copy)
    assert_same(taken, expected)
    taken += 1
    assert_same(plane.to_host(), expected if copy else expected + 1)
    del plane
    htscope.decode(path, layout="components", to_device=True)
    assert_same(taken, expected + 1)


@pytest.mark.parametrize("copy", [None, True])
def test_the_host_gets_a_copy_of_its_own(copy):
    image = htscope.decode(GREY, to_device=True)
    capsule = image.__dlpack__(max_version=(1, 0), dl_device=(CPU, 0), copy=copy)
    assert flags_of(capsule) == IS_COPIED
    taken = np.from_dlpack(image, device="cpu", copy=copy)
    taken += 1
    assert_same(taken - 1, image.to_host())


def test_the_cuda_array_interface_and_its_unknown_stream():
    decoder, expected = htscope.Decoder(), openjpeg_decode(GREY)
    image = decoder.decode(GREY, to_device=True)
    interface = image.__cuda_array_interface__
    assert interface == {
        "version": 3,
        "shape": expected.shape,
        "typestr": expected.dtype.str,
        "data": (image.ptr, False),
        "strides": None,
        "stream": None,
    }
    stream, pinned = CupyStream(), make("cuMemHostAlloc", expected.nbytes, 0)
    call("cuMemcpyDtoHAsync_v2", pinned, image.ptr, expected.nbytes, stream.ptr)
    del image
    decoder.decode(htscope.encode(expected // 2, backend="cpu"), to_device=True)
    call("cuStreamSynchronize", stream.ptr)
    assert_same(array_at(pinned, expected.shape, expected.dtype), expected)


def test_memory_lives_as_long_as_its_last_tensor_or_capsule():
    gc.collect()
    before = counter("live_device_bytes")
    image = htscope.Decoder().decode(GREY, to_device=True)
    taken, untaken = from_dlpack(image), image.__dlpack__(max_version=(1, 0))
    del image
    assert_same(taken, openjpeg_decode(GREY))
    del taken
    assert counter("live_device_bytes") > before
    del untaken
    assert counter("live_device_bytes") == before


class CupyStream:
    def __init__(self):
        self.ptr = make("cuStreamCreate", NON_BLOCKING)
        weakref.finalize(self, call, "cuStreamDestroy_v2", self.ptr)


@pytest.mark.parametrize("kind", ["default", "cupy", "unknown", "unnamed", "two"])
def test_memory_is_not_reused_while_a_stream_still_reads_it(kind, monkeypatch):
    images = [noise((30, 40), seed=seed) for seed in range(2)]
    decoder, files = htscope.Decoder(backend="cuda"), htscope.encode_batch(images, backend="cpu")
    stream, pinned = CupyStream(), make("cuMemHostAlloc", 1200, 0)
    if kind in ("cupy", "two"):
        cuda = SimpleNamespace(Stream=CupyStream, get_current_stream=lambda _: stream)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    handle = 1 if kind == "default" else stream.ptr

    image = decoder.decode(files[0], to_device=True)
    tensors = [from_dlpack(image, stream=-1 if kind == "unnamed" else handle)]
    if kind == "two":
        tensors.append(from_dlpack(image, stream=1))
    call("cuMemcpyDtoHAsync_v2", pinned, image.ptr, 1200, handle)
    frees = counter("cuMemFree_v2")
    del image, tensors
    assert counter("cuMemFree_v2") - frees == (0 if kind in ("default", "cupy") else 1)
    second = decoder.decode(files[1], to_device=True)
    call("cuStreamSynchronize", handle)
    assert_same(array_at(pinned, (30, 40), np.uint8), images[0])
    assert_same(second.to_host(), images[1])


def test_a_consumers_stream_is_kept_until_the_pixels_go(monkeypatch):
    current = [CupyStream()]
    cuda = SimpleNamespace(Stream=CupyStream, get_current_stream=lambda _: current[0])
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    image, stream = htscope.decode(GREY, to_device=True), weakref.ref(current[0])
    image.__dlpack__(stream=current[0].ptr)
    current.clear()
    assert stream() is not None
    del image
    assert stream() is None


@pytest.mark.parametrize("wrap", [CudaArray, OldCudaArray])
def test_encoding_strided_arrays_where_they_lie(wrap):
    image = upload(noise((24, 37, 3), np.int16))
    views = [image, image[2:20:3, 5::2], image[..., 1], image.transpose(1, 0, 2), image[:1, :1]]
    with htscope.profile() as collected:
        files = htscope.encode_batch(map(wrap, views))
    assert collected.reports[0]["route_reason"] == "device_input"
    files.append(htscope.encode(wrap(image.transpose(2, 0, 1)), layout="planar"))
    for file, view in zip(files, [*views, image], strict=True):
        assert_same(openjpeg_decode(file), view)


def test_encoding_waits_for_the_arrays_writer_and_gives_it_back():
    image = upload(np.zeros((16, 16), np.uint8))
    references = sys.getrefcount(image)
    array = CudaArray(image, lambda stream: call("cuMemsetD8Async", address, 7, 256, stream))
    address = image.ctypes.data
    assert_same(openjpeg_decode(htscope.encode(array)), np.full((16, 16), 7, np.uint8))
    del array
    assert sys.getrefcount(image) == references


def test_device_arrays_that_cannot_be_encoded():
    image = upload(noise((8, 8)))
    with pytest.raises(htscope.InputError, match="negative stride"):
        htscope.encode(CudaArray(image[::-1]))
    with pytest.raises(TypeError, match="float64"):
        htscope.encode(CudaArray(image.view(np.float64)))
    with pytest.raises(htscope.InputError, match="on the CPU"):
        htscope.encode(CudaArray(image), backend="cpu")


def test_decoding_into_another_librarys_array():
    expected, decoder = openjpeg_decode(SMALL), htscope.Decoder(layout="planar")
    out = upload(np.zeros((2, 3, *expected.shape[:2]), np.uint8))

    def overwrite(stream):
        call("cuMemsetD8Async", out.ctypes.data, 7, out.nbytes, stream)

    decoder.decode_into([SMALL, SMALL], CudaArray(out, overwrite))
    call("cuCtxSynchronize")
    assert_same(out.transpose(0, 2, 3, 1), np.stack([expected, expected]))

    for other in (noise((2, 2)), noise((3, 200, 200))):
        with pytest.raises(htscope.InputError, match=r"^image 1: the image is \[.*of uint8"):
            decoder.decode_into([SMALL, htscope.encode(other, layout="planar")], CudaArray(out))
    with pytest.raises(htscope.InputError, match="of uint8"):
        decoder.decode_into([SMALL, SMALL], CudaArray(out.view(np.int8)))
    with pytest.raises(htscope.InputError, match="contiguous"):
        decoder.decode_into([SMALL, SMALL], CudaArray(out.transpose(0, 1, 3, 2)))


def test_a_copy_that_a_library_makes_of_out_is_refused():
    class Copier(CudaArray):
        def __dlpack__(self, **keywords):
            return flagged(super().__dlpack__(**keywords), IS_COPIED)

    out = upload(np.zeros((1, 8, 8), np.uint8))
    with pytest.raises(htscope.InputError, match="writable"):
        htscope.Decoder().decode_into([htscope.encode(noise((8, 8)))], Copier(out))
