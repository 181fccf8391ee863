"""`picture=True` gives what the command writes as an array."""

import numpy as np
import pytest

import htscope
from support import BACKENDS, CORPUS, TESTDATA, assert_same, command, needs_command, needs_cuda

pytestmark = [needs_command, pytest.mark.filterwarnings("ignore")]

# The boxed files of the corpus have palettes, channel orders, sYCC and subsampling.
FILES = [TESTDATA / "yuv420.j2c", TESTDATA / "rgb8-boxed.jph", *sorted(CORPUS.glob("part1/*.jp2"))]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_picture_is_the_commands(file, tmp_path):
    for region in (None, (11, 7, 20, 21)):
        flags = ["--region", ",".join(map(str, region))] if region else []
        command("decode", file, *flags, "-o", tmp_path / "a.npy", "--backend", "cpu")
        picture = htscope.decode(file, region=region, picture=True, backend="cpu")
        assert_same(picture, np.load(tmp_path / "a.npy"))


@pytest.mark.filterwarnings("error:.*own samples")
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_call_gives_pictures(backend):
    expected = htscope.decode(FILES[0], picture=True, backend="cpu")
    decoder, out = htscope.Decoder(picture=True, backend=backend), np.zeros_like([expected] * 2)
    decoder.decode_into([FILES[0]] * 2, out)
    for picture in (*out, *decoder.decode_batch([FILES[0]]), *decoder.decode_iter([FILES[0]])):
        assert_same(picture, expected)
    planar = htscope.decode(FILES[0], picture=True, backend=backend, layout="planar")
    assert_same(planar, expected.transpose(2, 0, 1))


@needs_cuda
def test_pictures_go_to_the_device():
    expected = htscope.decode_batch(FILES[:2], picture=True, backend="cpu")
    decoder = htscope.Decoder(picture=True)
    for call in (decoder.decode_batch, decoder.decode_iter):
        for picture, wanted in zip(call(FILES[:2], to_device=True), expected, strict=True):
            assert_same(picture.to_host(), wanted)
