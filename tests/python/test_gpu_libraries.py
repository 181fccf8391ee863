"""PyTorch and CuPy on a real GPU. `scripts/gpu-check` runs these."""

import gc
import os
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import htscope
from support import RGB, assert_same, noise, run_script

if "HTSCOPE_REQUIRE_CUDA" not in os.environ:
    pytest.skip("needs a GPU, PyTorch, CuPy and HTSCOPE_REQUIRE_CUDA", allow_module_level=True)

import cupy
import torch

STALL_CYCLES = 400_000_000


class Torch:
    from_dlpack = staticmethod(torch.from_dlpack)
    from_interface = staticmethod(lambda array: torch.as_tensor(array, device="cuda"))
    new_stream = staticmethod(lambda: torch.cuda.stream(torch.cuda.Stream()))
    is_busy = staticmethod(lambda: not torch.cuda.current_stream().query())
    stall = staticmethod(lambda: torch.cuda._sleep(STALL_CYCLES))
    upload = staticmethod(lambda array: torch.from_numpy(array).cuda())
    download = staticmethod(lambda tensor: tensor.cpu().numpy())
    pointer = staticmethod(lambda tensor: tensor.data_ptr())
    copy = staticmethod(lambda target, source: target.copy_(source))
    permute = staticmethod(torch.permute)


class Cupy:
    from_dlpack = staticmethod(cupy.from_dlpack)
    from_interface = staticmethod(cupy.asarray)
    new_stream = staticmethod(lambda: cupy.cuda.Stream(non_blocking=True))
    is_busy = staticmethod(lambda: not cupy.cuda.get_current_stream().done)
    upload = staticmethod(cupy.asarray)
    download = staticmethod(cupy.asnumpy)
    pointer = staticmethod(lambda array: array.data.ptr)
    copy = staticmethod(cupy.copyto)
    permute = staticmethod(cupy.transpose)

    @staticmethod
    def stall():
        loop = f"for (long long start = clock64(); clock64() - start < {STALL_CYCLES};) {{}}"
        cupy.RawKernel(f'extern "C" __global__ void stall() {{ {loop} }}', "stall")((1,), (1,), ())


@pytest.fixture(params=[(it, own) for it in (Torch, Cupy) for own in (False, True)], ids=str)
def library(request):
    """Each library, on the default stream and on one of its own."""
    chosen, own_stream = request.param
    with chosen.new_stream() if own_stream else nullcontext():
        yield chosen


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("layout", ["interleaved", "planar"])
def test_the_right_pixels_at_our_pointer(library, layout, dtype):
    original = noise((3, 211, 307) if layout == "planar" else (211, 307, 3), dtype)
    file = htscope.encode(original, layout=layout, backend="cpu")
    image = htscope.decode(file, layout=layout, to_device=True)
    taken = library.from_dlpack(image)
    assert library.pointer(taken) == image.ptr
    del image
    assert_same(library.download(taken), original)


def test_memory_is_reused_only_after_the_stream_has_read_it(library):
    originals = [noise((500, 600), seed=seed) for seed in range(2)]
    files, decoder = htscope.encode_batch(originals, backend="cpu"), htscope.Decoder()
    decoder.decode_batch(files, to_device=True)
    decoder.decode(files[1], to_device=True)
    kept = library.upload(originals[1])
    library.copy(kept, library.upload(originals[1]))
    taken = library.from_dlpack(decoder.decode(files[0], to_device=True))
    address = library.pointer(taken)
    library.stall()
    library.copy(kept, taken)
    del taken
    second = decoder.decode(files[1], to_device=True)
    assert library.is_busy(), "neither dropping nor decoding waits for the consumer"
    assert second.ptr != address
    assert_same(library.download(kept), originals[0])
    assert decoder.decode(files[1], to_device=True).ptr == address


def test_an_array_outlives_the_stream_that_took_it():
    with cupy.cuda.Stream(non_blocking=True):
        taken = cupy.from_dlpack(htscope.decode(RGB, to_device=True))
    gc.collect()
    assert_same(taken.get(), htscope.decode(RGB, backend="cpu"))


def test_encoding_waits_for_the_writer(library):
    original = noise((300, 400, 3))
    source, target = library.upload(original), library.upload(np.zeros_like(original))
    htscope.encode(target)
    library.copy(library.upload(original), source)
    library.stall()
    library.copy(target, source)
    assert library.is_busy()
    assert htscope.encode(target) == htscope.encode(original, backend="cpu")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_encoding_strided_arrays(library, dtype):
    original = noise((203, 301, 3), dtype)
    array = library.upload(original)
    for part in (np.s_[:], np.s_[3:150:2, 7::3], np.s_[..., 1], np.s_[5:, 1:, :2]):
        assert htscope.encode(array[part]) == htscope.encode(original[part], backend="cpu")
    expected = htscope.encode(original, backend="cpu")
    assert htscope.encode(library.permute(array, (2, 0, 1)), layout="planar") == expected
    transposed = htscope.encode(library.permute(array, (1, 0, 2)))
    assert transposed == htscope.encode(original.transpose(1, 0, 2), backend="cpu")
    with pytest.raises(TypeError, match="bool"):
        htscope.encode(library.upload(original > 0))


def test_decoding_into_a_batch(library):
    originals = noise((6, 3, 64, 80))
    files = htscope.encode_batch(originals, layout="planar", backend="cpu")
    out, zeros = library.upload(originals[::-1].copy()), library.upload(np.zeros_like(originals))
    library.stall()
    library.copy(out, zeros)
    htscope.Decoder(layout="planar").decode_into(files, out)
    assert_same(library.download(out), originals)


def test_tensors_in_host_memory():
    original = noise((30, 40, 3))
    for tensor in (torch.from_numpy(original), torch.from_numpy(original).pin_memory()):
        assert htscope.encode(tensor) == htscope.encode(original)


LOADERS = """
import sys, torch, htscope

class Images(torch.utils.data.Dataset):
    def __init__(self, to_device):
        self.decoder, self.source = htscope.Decoder(), htscope.Source(sys.argv[1])
        self.to_device = to_device
    def __len__(self):
        return 2
    def __getitem__(self, number):
        return torch.from_dlpack(self.decoder.decode(self.source, to_device=self.to_device)).cpu()

def load(method, to_device):
    workers = {"num_workers": 1, "multiprocessing_context": method}
    loader = torch.utils.data.DataLoader(Images(to_device), **workers)
    try:
        print([torch.equal(batch[0], expected) for batch in loader])
    except htscope.CudaError as error:
        print(str(error).splitlines()[-1])

if __name__ == "__main__":
    expected = torch.from_numpy(htscope.decode(sys.argv[1], backend="cpu"))
    torch.zeros(1, device="cuda")
    load("fork", False), load("spawn", True), load("fork", True)
"""


def test_data_loaders_after_pytorch_has_started_cuda(tmp_path):
    forked, spawned, refused = run_script(tmp_path, LOADERS, RGB).stdout.splitlines()
    assert forked == spawned == "[True, True]"
    assert "before this process was forked" in refused


def test_a_copy_is_independent(library):
    original = noise((211, 307, 3))
    image = htscope.decode(htscope.encode(original, backend="cpu"), to_device=True)
    copy = library.from_dlpack(image, copy=True)
    assert library.pointer(copy) != image.ptr
    assert library.pointer(library.from_dlpack(image, copy=False)) == image.ptr
    assert_same(library.download(copy), original)
    library.copy(copy, library.upload(np.zeros_like(original)))
    assert not library.download(copy).any()
    assert_same(image.to_host(), original)


def test_pytorch_gets_a_copy_on_the_host():
    taken = torch.from_dlpack(htscope.decode(RGB, to_device=True), device="cpu", copy=True)
    assert_same(taken.numpy(), htscope.decode(RGB, backend="cpu"))


def test_the_cuda_array_interface(library):
    originals = [noise((500, 600), np.int16, seed=seed) for seed in range(2)]
    files, decoder = htscope.encode_batch(originals, backend="cpu"), htscope.Decoder()
    kept = library.upload(originals[1])
    image = decoder.decode(files[0], to_device=True)
    # This object has no DLPack, which the libraries would prefer.
    only = SimpleNamespace(__cuda_array_interface__=image.__cuda_array_interface__, image=image)
    taken = library.from_interface(only)
    assert library.pointer(taken) == image.ptr
    del image, only
    library.stall()
    library.copy(kept, taken)
    del taken
    decoder.decode(files[1], to_device=True)
    assert_same(library.download(kept), originals[0])


@pytest.mark.parametrize("layout", ["interleaved", "planar"])
def test_decoding_into_a_part_of_an_array(library, layout):
    expected = noise((4, 3, 70, 90) if layout == "planar" else (4, 70, 90, 3), np.int16)
    part = np.s_[::2, :, 3:67, 5:86] if layout == "planar" else np.s_[::2, 3:67, 5:86]
    whole = library.upload(expected)
    expected[part] = noise(expected[part].shape, np.int16, seed=1)
    files = htscope.encode_batch(expected[part], layout=layout, backend="cpu")
    htscope.Decoder(layout=layout).decode_into(files, whole[part])
    assert_same(library.download(whole), expected)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("pinned", [False, True])
def test_decoding_into_a_tensor_in_host_memory(backend, pinned):
    originals = noise((5, 64, 80, 3))
    out = torch.zeros(originals.shape, dtype=torch.uint8, pin_memory=pinned)
    files = htscope.encode_batch(originals, backend="cpu")
    htscope.Decoder(backend=backend).decode_into(files, out)
    assert_same(out.numpy(), originals)
    assert htscope.encode_batch(out, backend=backend) == files


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_tensor_that_requires_grad_is_encoded_if_its_type_can_be(device):
    weights = torch.randn((8, 8), device=device, requires_grad=True)
    assert_same(htscope.decode(htscope.encode(weights)), weights.detach().cpu().numpy())
    with pytest.raises(TypeError, match="float64"):
        htscope.encode(weights.double())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_arrays_on_a_gpu_that_is_not_the_current_one():
    originals = noise((2, 64, 80))
    files = htscope.encode_batch(originals, backend="cpu")
    with cupy.cuda.Device(1):
        array = cupy.zeros(originals.shape, np.uint8)
    tensor = torch.zeros(originals.shape, dtype=torch.uint8, device="cuda:1")
    for out in (array, tensor):
        htscope.Decoder().decode_into(files, out)
        assert htscope.Encoder(device=0).encode_batch([out[0], out[1]]) == files
    assert torch.cuda.current_device() == 0


def test_a_stream_of_images_for_a_busy_consumer(library):
    originals = noise((300, 64, 80))
    files = htscope.encode_batch(originals, backend="cpu")
    out = library.upload(np.zeros_like(originals))
    library.stall()
    for number, image in enumerate(htscope.decode_iter(files, to_device=True, read_ahead=32)):
        library.copy(out[number], library.from_dlpack(image))
    assert_same(library.download(out), originals)


def test_the_uuid_is_the_one_that_pytorch_sees():
    assert htscope.devices()[0]["uuid"] == f"GPU-{torch.cuda.get_device_properties(0).uuid}"
