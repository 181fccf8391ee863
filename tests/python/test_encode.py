import pickle

import numpy as np
import pytest

import htscope
from support import BACKENDS, RGB, TESTDATA, assert_same, noise, openjpeg_decode


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(33, 47), (20, 31, 3), (9, 8, 4), (1, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_openjpeg_reads_the_same_samples(dtype, shape, backend):
    image = noise(shape, dtype)
    assert_same(openjpeg_decode(htscope.encode(image, backend=backend)), image)


def test_arrays_in_any_memory_order():
    image = noise((30, 41, 3), np.uint16)
    views = [
        image[3:20, 5:30:2],
        image[::-1, :, ::-1],
        image[..., 1],
        np.asfortranarray(image),
        image.astype(">u2"),
        np.broadcast_to(image[:1], image.shape),
        np.frombuffer(b"x" + image.tobytes(), np.uint16, offset=1).reshape(image.shape),
        np.frombuffer(image.tobytes(), np.uint16).reshape(image.shape),
        memoryview(image),
    ]
    for view, coded in zip(views, htscope.encode_batch(views), strict=True):
        assert_same(openjpeg_decode(coded), np.array(view, np.uint16))


@pytest.mark.parametrize("backend", BACKENDS)
def test_planar_and_subsampled_images(backend):
    image = noise((3, 21, 34))
    coded = htscope.encode(image, layout="planar", backend=backend)
    assert_same(openjpeg_decode(coded), image.transpose(1, 2, 0))

    planes = [noise((21, 34)), noise((11, 17), seed=1), noise((11, 17), seed=2)]
    coded = htscope.encode(planes, layout="components", backend=backend)
    steps = [each["subsampling"] for each in htscope.info(coded)["components"]]
    assert steps == [[1, 1], [2, 2], [2, 2]]
    for actual, expected in zip(htscope.decode(coded, layout="components"), planes, strict=True):
        assert_same(actual, expected)


def test_options_reach_the_file():
    image = noise((70, 90), np.int16, bits=12)
    structure = {"levels": 2, "block": (32, 16), "tile": (64, 48), "precincts": [(64, 32)]}
    coded = htscope.encode(
        image, bit_depth=12, container="jph", order="CPRL", tlm=True, plt=True, **structure
    )
    found = htscope.info(coded)
    keys = ["container", "order", "levels", "block_size", "tile_size", "precinct_sizes"]
    assert [found[key] for key in keys] == ["jph", "CPRL", 2, [32, 16], [64, 48], [[64, 32]] * 3]
    assert found["components"][0]["bit_depth"] == 12
    assert_same(openjpeg_decode(coded), image)


@pytest.mark.parametrize("rate", [{"qstep": 0.02}, {"quality": 85}, {"bpp": 2.0}])
def test_lossy_coding(rate):
    image = openjpeg_decode(RGB)
    coded = htscope.encode(image, **rate)
    assert 8 * len(coded) <= rate.get("bpp", 4) * image[..., 0].size
    assert 0 < np.abs(openjpeg_decode(coded).astype(int) - image).mean() < 4


@pytest.mark.parametrize(
    ("image", "options", "kind", "words"),
    [
        (np.zeros((4, 4), bool), {}, TypeError, "type bool .* integers or floats of up to 32 bits"),
        (np.zeros((4, 4)), {}, TypeError, "type float64"),
        ([[1, 2], [3, 4]], {}, TypeError, "type int64"),
        (None, {}, TypeError, "type object"),
        (noise((0, 4)), {}, ValueError, "holds no image"),
        (noise(9), {}, ValueError, "is no image"),
        (noise((2, 2, 2, 2)), {}, ValueError, "is no image"),
        (noise((3, 20, 30)), {}, ValueError, 'layout="planar"'),
        (noise((9, 9), np.uint16), {"bit_depth": 12}, ValueError, "outside the range"),
        (noise((9, 9), np.uint16), {"bit_depth": 8}, ValueError, "bit_depth=8"),
        (noise((9, 9)), {"qstep": 0.1, "bpp": 1}, ValueError, "only one of"),
        (noise((9, 9)), {"quality": 0}, ValueError, "^quality 0 is not possible"),
        (noise((9, 9)), {"block": 64}, TypeError, r"\(width, height\)"),
        ([], {"layout": "components"}, ValueError, "none"),
        ([noise((9, 9)), noise((9, 9), np.int8)], {"layout": "components"}, ValueError, "one type"),
        ([noise((9, 9)), noise((9, 8))], {"layout": "components"}, ValueError, "component 1"),
    ],
)
def test_mistakes_are_named(image, options, kind, words):
    with pytest.raises(kind, match=words):
        htscope.encode(image, **options)


def test_a_bad_image_fails_alone():
    good = noise((9, 9), bits=4)
    images = [np.zeros((3, 3)), noise((9, 9)), [[1], [2, 3]], good]
    floats, deep, ragged, coded = htscope.encode_batch(images, bit_depth=4, return_exceptions=True)
    assert isinstance(floats, TypeError) and str(deep).startswith("image 1: a sample")
    assert isinstance(ragged, ValueError)
    assert_same(openjpeg_decode(coded), good)


def test_transcoding():
    classic = TESTDATA / "part1-rgb8.j2c"
    with pytest.warns(UserWarning, match="layers were merged"):
        coded = htscope.transcode(classic, container="jph", order="LRCP")
    assert [htscope.info(coded)[key] for key in ("block_coder", "order")] == ["ht", "LRCP"]
    assert_same(openjpeg_decode(coded), openjpeg_decode(classic))
    with pytest.raises(htscope.InputError, match="part1-rgb8.j2c: levels 9"):
        htscope.transcode(classic, levels=9)


@pytest.mark.filterwarnings("ignore:.*layers were merged")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_transcoder_takes_batches_in_which_each_file_fails_alone(tmp_path, backend):
    classic = TESTDATA / "part1-rgb8.j2c"
    expected = htscope.transcode(classic, backend="cpu", plt=True)
    files = [classic, tmp_path / "absent.jp2", b"no such format", 7, classic.read_bytes()]
    transcoder = pickle.loads(pickle.dumps(htscope.Transcoder(backend=backend, plt=True)))
    with htscope.profile() as profile:
        first, *failed, last = transcoder.transcode_batch(files, return_exceptions=True)
    assert first == last == expected == transcoder.transcode(classic)
    assert list(map(type, failed)) == [FileNotFoundError, htscope.InputError, TypeError]
    ran = [(row["backend"].lower(), row["image_count"]) for row in profile.reports]
    assert ran == [(backend, 2)]
    with pytest.raises(FileNotFoundError, match="absent.jp2"):
        transcoder.transcode_batch(files)
    with pytest.raises(TypeError, match=r"use transcode\(\)"):
        transcoder.transcode_batch(classic)
