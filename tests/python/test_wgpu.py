"""The wgpu backend, on whatever adapter comes first."""

import os
import signal
import subprocess

import numpy as np
import pytest

import htscope
from support import GREY, RGB, ROOT, TESTDATA, assert_same, noise, run_alone

# Each test has a process of its own, since other tests fork this one.
pytestmark = pytest.mark.skipif(
    "HTSCOPE_REQUIRE_WGPU" not in os.environ, reason="needs HTSCOPE_REQUIRE_WGPU and an adapter"
)


def decode_and_profile():
    first = htscope.adapters()[0]
    assert first["index"] == 0 and first["api"] == "Vulkan" and first["can_time"]
    expected = htscope.decode_batch([RGB, GREY], backend="cpu")
    with htscope.profile() as profile:
        on_host = htscope.decode_batch([RGB, GREY], backend="wgpu")
    assert [report["backend"] for report in profile.reports] == ["Wgpu"]
    on_device = list(htscope.decode_iter([RGB, GREY], backend="wgpu", to_device=True))
    for right, host, device in zip(expected, on_host, on_device, strict=True):
        assert_same(host, right)
        assert_same(device.to_host(), right)


def test_pixels_on_either_side_and_a_report(tmp_path):
    run_alone(tmp_path, decode_and_profile)


def refuse():
    array = htscope.decode(GREY, backend="wgpu", to_device=True)
    for words, attempt in [
        ("raw pointers", lambda: array.ptr),
        ("raw pointers", lambda: array.__cuda_array_interface__),
        ("DLPack", array.__dlpack__),
        ("DLPack", lambda: np.from_dlpack(array)),
        ("encoding", lambda: htscope.encode(array)),
        ("encoding on wgpu", lambda: htscope.encode(noise((8, 8)), backend="wgpu")),
        ("Part 1", lambda: htscope.decode(TESTDATA / "part1-rgb8.j2c", backend="wgpu")),
    ]:
        with pytest.raises(htscope.InputError, match=words) as caught:
            attempt()
        assert caught.value.kind == "unsupported"
    with pytest.raises(htscope.WgpuError, match="no adapter 99") as caught:
        htscope.Decoder(backend="wgpu", device=99)
    assert caught.value.kind == "wgpu_unavailable"


def test_what_it_cannot_do_is_refused_by_name(tmp_path):
    run_alone(tmp_path, refuse)


def fork():
    decoder = htscope.Decoder(backend="wgpu")
    array = decoder.decode(GREY, to_device=True)
    expected = array.to_host()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        messages = []
        for attempt in (array.to_host, lambda: decoder.decode(GREY)):
            try:
                attempt()
            except htscope.WgpuError as error:
                messages.append(str(error))
        del array, attempt
        os._exit(0 if len(messages) == 2 and all("forked" in it for it in messages) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(array.to_host(), expected)
    assert_same(decoder.decode(GREY), expected)


def test_a_forked_child_is_told_and_harms_nothing(tmp_path):
    run_alone(tmp_path, fork)


def decode_in_parts():
    image = noise((401, 531, 3))
    file = htscope.encode(image, backend="cpu", block=(32, 32))
    with htscope.profile() as profile:
        assert_same(htscope.decode(file, backend="wgpu", to_device=True).to_host(), image)
    assert profile.reports[0]["ht_dispatch_count"] > 2
    assert_same(htscope.decode(file, backend="wgpu"), image)


def test_an_image_larger_than_a_binding_stays_on_the_device_in_parts(tmp_path):
    real = subprocess.check_output(["cc", "-print-file-name=libvulkan.so.1"], text=True).strip()
    source, loader = ROOT / "tests/support/vulkan_faults.c", tmp_path / "libvulkan.so.1"
    build = ["cc", "-shared", "-fPIC", f'-DREAL_LOADER="{real}"', source, "-o", loader]
    subprocess.run(build, check=True)
    small = {"LD_LIBRARY_PATH": str(tmp_path), "VULKAN_FAULT": "binding 1500000"}
    run_alone(tmp_path, decode_in_parts, **small)


def make_pictures():
    file = TESTDATA / "yuv420.j2c"
    with pytest.warns(UserWarning, match="sYCC"):
        picture, expected = (
            htscope.decode(file, picture=True, backend=it) for it in ("wgpu", "cpu")
        )
    assert_same(picture, expected)
    with pytest.raises(htscope.InputError, match="wgpu"):
        htscope.decode(file, picture=True, backend="wgpu", to_device=True)


def test_pictures_are_made_on_the_host(tmp_path):
    run_alone(tmp_path, make_pictures)
