import gc
import io
import mmap
import os
import pickle
import struct

import numpy as np
import pytest

import htscope
from htscope import Request
from support import BACKENDS, GREY, RGB, SMALL, TESTDATA, assert_same, noise, openjpeg_decode

LOSSLESS = "grey1 grey8 grey8-signed grey12-signed grey16 rgb16 rgba8 rgb10-signed size-1x1 tiles"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", LOSSLESS.split())
def test_pixels_equal_openjpegs(name, backend):
    path = TESTDATA / f"{name}.j2c"
    image = htscope.decode(path, backend=backend)
    assert_same(image, openjpeg_decode(path))
    assert image.flags.writeable and image.flags.c_contiguous


def test_part_1_and_boxed_files():
    for path in (TESTDATA / "part1-rgb8.j2c", TESTDATA / "rgb8-boxed.jph"):
        assert_same(htscope.decode(path), openjpeg_decode(path))


def test_every_kind_of_input():
    content, expected = SMALL.read_bytes(), openjpeg_decode(SMALL)
    spread = np.frombuffer(content, np.uint8).repeat(2)[::2]
    with SMALL.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        buffers = [bytearray(content), memoryview(b"x" + content)[1:], spread, mapped]
        for given in [SMALL, str(SMALL), content, *buffers, io.BytesIO(content), file]:
            assert_same(htscope.decode(given), expected)


def test_a_name_that_is_no_text(tmp_path):
    path = tmp_path / os.fsdecode(b"\xff.j2c")
    path.write_bytes(GREY.read_bytes())
    assert_same(htscope.decode(path), openjpeg_decode(GREY))


def test_layouts():
    expected = openjpeg_decode(SMALL)
    assert_same(htscope.decode(SMALL, layout="planar"), expected.transpose(2, 0, 1))
    assert_same(np.dstack(htscope.decode(SMALL, layout="components")), expected)
    assert htscope.decode(GREY, layout="planar").ndim == 2


@pytest.mark.parametrize("layout", ["interleaved", "planar"])
@pytest.mark.parametrize("name", ["yuv420.j2c", "mixed-signs.j2c"])
def test_unlike_components_come_as_a_list(name, layout):
    with pytest.raises(htscope.InputError, match='layout="components"'):
        htscope.decode(TESTDATA / name, layout=layout)
    planes = htscope.decode(TESTDATA / name, layout="components")
    stated = htscope.info(TESTDATA / name)["components"]
    assert [(*plane.shape, plane.dtype.kind == "i") for plane in planes] == [
        (each["height"], each["width"], each["signed"]) for each in stated
    ]


def test_a_colour_conversion_that_is_not_applied_is_warned_of():
    boxed = (TESTDATA / "rgb8-boxed.jph").read_bytes()
    space = boxed.index(b"colr") + 7
    sycc = boxed[:space] + struct.pack(">I", 18) + boxed[space + 4 :]
    for given in (sycc, htscope.Source(sycc)):
        with pytest.warns(UserWarning, match="YCbCr to RGB") as caught:
            htscope.decode(given)
        assert caught[0].filename == __file__
    assert len(htscope.decode(sycc, layout="components")) == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_regions_of_an_opened_image(backend):
    source, whole = htscope.Source(SMALL), openjpeg_decode(SMALL)
    regions = [(0, 0, 1, 1), (5, 9, 40, 31), (62, 20, 2, 40)]
    parts = htscope.decode_batch([Request(source, each) for each in regions], backend=backend)
    for (x, y, width, height), part in zip(regions, parts, strict=True):
        assert_same(part, whole[y : y + height, x : x + width])
    reduced = htscope.decode(source, reduce=1, backend=backend)
    assert reduced.shape == (-(-whole.shape[0] // 2), -(-whole.shape[1] // 2), 3)
    assert_same(htscope.decode(SMALL, region=(8, 4, 20, 10), reduce=1), reduced[2:7, 4:14])


def test_a_large_file_is_mapped(tmp_path):
    path = tmp_path / "padded.j2c"
    path.write_bytes(SMALL.read_bytes() + bytes(5 << 20))
    assert_same(htscope.decode(path, region=(3, 4, 5, 6)), openjpeg_decode(SMALL)[4:10, 3:8])


def test_frames_and_info():
    series = htscope.Source(TESTDATA / "series.dcm")
    assert [series.info[key] for key in ("frames", "width", "height")] == [3, 17, 15]
    assert_same(htscope.decode(series, frame=2), openjpeg_decode(TESTDATA / "size-17x15.j2c"))
    with pytest.raises(htscope.InputError, match="has 3 frames.*frame="):
        htscope.decode(series)


def test_a_source_keeps_its_own_bytes_and_is_pickled(tmp_path, monkeypatch):
    content = bytearray(GREY.read_bytes())
    from_buffer = htscope.Source(content)
    content[:] = b"gone"
    monkeypatch.chdir(TESTDATA)
    sources = [
        from_buffer,
        htscope.Source(GREY.name),
        htscope.Source(io.BytesIO(GREY.read_bytes())),
    ]
    monkeypatch.chdir(tmp_path)
    for source in sources:
        assert_same(htscope.decode(source), openjpeg_decode(GREY))
        assert_same(htscope.decode(pickle.loads(pickle.dumps(source))), openjpeg_decode(GREY))


def test_a_bad_file_fails_alone(tmp_path):
    inputs = [tmp_path / "absent", SMALL.read_bytes()[:900], GREY, b"hello, world"]
    absent, cut, good, foreign = htscope.decode_batch(inputs, return_exceptions=True)
    assert isinstance(absent, FileNotFoundError) and absent.filename == str(inputs[0])
    assert (cut.kind, cut.offset, foreign.kind) == ("truncated", 900, "unknown_format")
    assert_same(good, openjpeg_decode(GREY))
    copy = pickle.loads(pickle.dumps(cut))
    assert (type(copy), str(copy), copy.offset) == (htscope.InputError, str(cut), 900)
    with pytest.raises(ValueError, match="^image 0: the file is cut short"):
        htscope.decode_batch(inputs[1:])
    assert htscope.decode_batch([]) == []


def test_a_partial_image_is_warned_of(tmp_path):
    inputs = [tmp_path / "absent", GREY, SMALL.read_bytes()[:5000]]
    with pytest.warns(htscope.PartialImageWarning, match="^image 2: partial image"):
        images = htscope.decode_batch(inputs, allow_partial=True, return_exceptions=True)
    assert images[2].shape == openjpeg_decode(SMALL).shape


@pytest.mark.parametrize(
    ("given", "keywords", "kind", "words"),
    [
        (None, {}, TypeError, "from a NoneType"),
        (io.StringIO("text"), {}, TypeError, "binary file"),
        (b"", {}, htscope.InputError, "empty"),
        (bytearray(), {}, htscope.InputError, "empty"),
        (TESTDATA, {}, IsADirectoryError, "testdata"),
        (os.devnull, {}, OSError, "not a regular file"),
        (SMALL, {"region": (0, 0, 9999, 1)}, ValueError, r"j2c: .*region=\(x, y, width, height\)"),
        (SMALL, {"region": (-1, 0, 1, 1)}, ValueError, r"region=\(-1, 0, 1, 1\) is not possible"),
        (SMALL, {"region": (1, 2)}, ValueError, "x, y, width, height"),
        (SMALL, {"reduce": 20}, ValueError, "lower reduce"),
        (SMALL, {"reduce": 1.5}, TypeError, "whole number"),
        (SMALL, {"max_memory": 100}, ValueError, "raise max_memory"),
        (SMALL, {"backend": "gpu"}, ValueError, "'auto', 'cpu', 'cuda'"),
        (SMALL, {"thread": 1}, TypeError, "unexpected keyword argument 'thread'"),
        (SMALL, {"backend": "cuda", "device": 99}, htscope.CudaError, "CUDA is not available"),
        (Request(SMALL), {"reduce": 1}, TypeError, "its own part"),
    ],
)
def test_mistakes_are_named(given, keywords, kind, words):
    with pytest.raises(kind, match=words):
        htscope.decode(given, **keywords)


def test_one_file_is_no_batch():
    with pytest.raises(TypeError, match="into a list"):
        htscope.decode_batch(str(SMALL))


def test_memory_is_reused_only_after_its_last_view():
    decoder, images = htscope.Decoder(), [noise((40, 50), seed=seed) for seed in range(2)]
    first, second = htscope.encode_batch(images)
    view = decoder.decode(first)[10:]
    address = view.base.ctypes.data
    other = decoder.decode(second)
    assert_same(view, images[0][10:])
    del view
    assert decoder.decode(second).ctypes.data == address
    del decoder
    gc.collect()
    assert_same(other, images[1])


def test_decoding_into_an_array():
    expected, decoder = openjpeg_decode(SMALL), htscope.Decoder()
    out = np.zeros((2, *expected.shape), np.uint8)
    decoder.decode_into([SMALL, SMALL], out)
    assert_same(out, np.stack([expected, expected]))
    masked = np.ma.masked_all(out.shape, out.dtype)
    decoder.decode_into([SMALL, SMALL], masked)
    assert_same(masked.filled(0), out)
    with pytest.raises(htscope.InputError, match=f"{RGB.name}: the image is"):
        decoder.decode_into([SMALL, RGB], out)
    with pytest.raises(htscope.InputError, match="cannot take 1 images"):
        decoder.decode_into([SMALL], out)
