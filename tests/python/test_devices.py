"""Several simulated GPUs, and tensors on any device. Each test has a process of its own."""

import sys
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import htscope
from simulator import CudaArray, counter, inject, upload
from support import assert_same, needs_simulator, noise, run_alone

pytestmark = needs_simulator
IMAGES = noise((12, 40, 50))
FILES = htscope.encode_batch(IMAGES, backend="cpu")


def launches():
    return np.array([counter(f"kernel_launches@{gpu}") for gpu in range(2)])


def on_two_gpus(folder, function, *arguments):
    run_alone(folder, function, *arguments, HTSCOPE_SIM_DEVICES="2")


def share_a_stream():
    images = list(htscope.decode_iter(FILES * 8, to_device=True, device=(0, 1), read_ahead=8))
    assert {image.device for image in images} == {0, 1}
    assert_same(np.stack([image.to_host() for image in images]), np.tile(IMAGES, (8, 1, 1)))
    assert htscope.encode_batch(images, backend="cuda") == FILES * 8


def test_gpus_share_a_stream_and_encode_their_own_images(tmp_path):
    on_two_gpus(tmp_path, share_a_stream)


def lose_a_gpu(kind):
    options = {"backend": "cuda", "device": [0, 1]}
    decoder, encoder = htscope.Decoder(**options), htscope.Encoder(**options)
    work = {
        "decode": lambda: decoder.decode_batch(FILES),
        "iterate": lambda: list(decoder.decode_iter(FILES)),
        "encode": lambda: htscope.decode_batch(encoder.encode_batch(IMAGES), backend="cpu"),
    }
    inject("kernel:1@0")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            assert_same(np.stack(work[kind]()), IMAGES)
    (warning,) = caught
    assert str(warning.message).startswith("GPU 0 has failed")


@pytest.mark.parametrize("kind", ["decode", "iterate", "encode"])
def test_a_gpu_that_fails_loses_no_image_and_is_told_of_once(kind, tmp_path):
    on_two_gpus(tmp_path, lose_a_gpu, kind)


def lose_a_gpu_that_has_read_ahead():
    decoder = htscope.Decoder(backend="cuda", device=[0, 1])
    images = decoder.decode_iter(FILES * 8, to_device=True, read_ahead=8)
    taken = 1 + next(number for number, image in enumerate(images) if image.device == 1)
    inject("kernel:1@1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Once the failure has come to light, no image is given that lies on that GPU.
        later = [(number, image) for number, image in enumerate(images, taken) if caught]
    assert later
    for number, image in later:
        assert_same(image.to_host(), IMAGES[number % len(IMAGES)])


def test_images_that_were_read_ahead_onto_a_failed_gpu_are_decoded_again(tmp_path):
    on_two_gpus(tmp_path, lose_a_gpu_that_has_read_ahead)


@pytest.mark.parametrize("device", [[], [0, -1], "0", 1.5])
def test_devices_that_are_not_possible(device):
    with pytest.raises((TypeError, ValueError), match="a GPU's number, or a list"):
        htscope.Decoder(device=device)


class Tensor(CudaArray):
    """It refuses what PyTorch's does. `array` is in simulated memory if `kind` is "cuda"."""

    current_gpu = 0

    def __init__(self, array, kind, gpu=0, requires_grad=False):
        super().__init__(array, gpu=gpu)
        self.device, self.requires_grad = SimpleNamespace(type=kind), requires_grad

    def __dlpack_device__(self):
        if self.device.type != "cuda":
            raise ValueError("unknown device type")
        return super().__dlpack_device__()

    def __dlpack__(self, **keywords):
        if self.requires_grad or self.gpu != Tensor.current_gpu:
            raise BufferError("cannot export")
        return super().__dlpack__(**keywords)

    def detach(self):
        return Tensor(self.array, self.device.type, self.gpu)

    def cpu(self):
        return self if self.device.type == "cpu" else Tensor(self.array.copy(), "cpu")

    def numpy(self):
        assert self.device.type == "cpu" and not self.requires_grad
        return self.array

    def copy_(self, source):
        self.array[...] = source.array


@contextmanager
def current(gpu):
    earlier, Tensor.current_gpu = Tensor.current_gpu, gpu
    yield
    Tensor.current_gpu = earlier


def use_tensors(kind):
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device=current))

    def tensor(array, **keywords):
        return Tensor(upload(array, gpu=1) if kind == "cuda" else array, kind, 1, **keywords)

    out = tensor(np.zeros_like(IMAGES))
    htscope.Decoder().decode_into(FILES, out)
    assert_same(out.array, IMAGES)
    assert htscope.encode(tensor(IMAGES[0])) == FILES[0]
    assert htscope.Encoder(device=0).encode(tensor(IMAGES[1])) == FILES[1]
    weights = np.ones((4, 4), np.float32)
    assert htscope.encode(tensor(weights, requires_grad=True)) == htscope.encode(weights)
    with pytest.raises(TypeError, match="float64"):
        htscope.encode(tensor(np.zeros((4, 4)), requires_grad=True))
    assert list(launches() > 0) == [False, kind == "cuda"] and Tensor.current_gpu == 0


@pytest.mark.parametrize("kind", ["cuda", "cpu", "mps"])
def test_tensors_are_taken_wherever_they_are(kind, tmp_path):
    on_two_gpus(tmp_path, use_tensors, kind)


def print_uuids():
    print(*(device["uuid"] for device in htscope.devices()))


def test_a_gpu_keeps_its_uuid_under_another_number(tmp_path):
    def uuids(visible):
        variables = {"HTSCOPE_SIM_DEVICES": "2", "CUDA_VISIBLE_DEVICES": visible}
        return run_alone(tmp_path, print_uuids, **variables).stdout.split()

    first, second = uuids("0,1")
    assert first != second and uuids("1") == [second]
