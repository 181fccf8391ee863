"""The plug-ins, each through its host library."""

import io
import json
import tomllib

import highdicom
import numpy as np
import pydicom
import pytest
import zarr
from PIL import Image, ImageCms, ImageFile
from pydicom.data import get_testdata_file

import htscope
from htscope.zarr import Htj2k
from support import RGB, ROOT, assert_same, noise, openjpeg_decode, run_script, smooth


def paths(profile):
    return [report["path"] for report in profile.reports]


@pytest.fixture
def pillow():
    htscope.register_pillow()
    yield
    Image.ID.remove("HTJ2K")


def test_pillow_opens_through_htscope_and_reduces(pillow):
    with htscope.profile() as profile, Image.open(RGB) as image:
        assert (image.format, image.mode, image.size, paths(profile)) == (
            "HTJ2K",
            "RGB",
            (256, 256),
            [],
        )
        assert_same(np.asarray(image), openjpeg_decode(RGB))
        assert image.reduce(2).size == (128, 128)
    assert paths(profile) == ["decode"] and str(RGB) in json.dumps(profile.reports)
    with Image.open(RGB) as image, Image.open(RGB, formats=["JPEG2000"]) as theirs:
        image.reduce = theirs.reduce = 2
        assert image.size == (64, 64)
        theirs.load()
        assert_same(np.asarray(image), np.asarray(theirs))
    with htscope.profile() as profile, Image.open(RGB) as image:
        image.thumbnail((20, 20))
    assert image.size == (20, 20) and profile.reports[0]["pixel_count"] == 64 * 64


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_thumbnail_needs_no_more_levels_than_a_component_has(pillow, dtype):
    picture = smooth((256, 256))[..., 0].astype(dtype)
    coded = htscope.encode(picture, levels=1)
    before, marker, after = coded.partition(b"\xff\x52\0\x0c")
    # COD now states five levels, and a COC marker gives the only component its one level.
    cod, coc = after[:5] + b"\5" + after[6:10], b"\xff\x53\0\x09\0\0" + after[5:10]
    with Image.open(io.BytesIO(before + marker + cod + coc + after[10:])) as image:
        image.thumbnail((16, 16))
        expected = Image.fromarray(picture).resize((16, 16))
        assert np.abs(np.asarray(image, float) - np.asarray(expected)).max() < 5


@pytest.mark.parametrize(
    ("channels", "dtype", "bits"),
    [
        (1, "u1", 3),
        (1, "i1", 8),
        (1, "u2", 12),
        (1, "i2", 16),
        (2, "u1", 8),
        (3, "u2", 10),
        (4, "u1", 5),
    ],
)
def test_pillow_gets_the_values_that_its_own_decoder_gives(pillow, channels, dtype, bits):
    # Pillow's own decoder lets the very brightest samples of a deep colour picture wrap to black.
    samples = noise((30, 40, channels), dtype, bits).clip(None, 1020 if bits == 10 else None)
    coded = htscope.encode(samples, bit_depth=bits)
    ours, theirs = (Image.open(io.BytesIO(coded), formats=[it]) for it in ("HTJ2K", "JPEG2000"))
    assert ours.mode == theirs.mode
    assert_same(np.asarray(ours), np.asarray(theirs))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "I;16", "I", "F"])
def test_pillow_saves_jph_with_what_the_image_carries(pillow, tmp_path, mode):
    original, path = (
        Image.fromarray(smooth((3, 50, 3))).convert("L" if mode == "I;16" else "RGB").convert(mode),
        tmp_path / "saved.jph",
    )
    original.info["icc_profile"] = (
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        if "RGB" in mode
        else None
    )
    exif = Image.Exif()
    exif[271] = "maker"
    with htscope.profile() as profile:
        original.save(path, dpi=(300, 150), exif=exif, xmp=b"<x/>", levels=1)
    assert paths(profile) == ["encode"] and (
        htscope.info(path)["container"],
        htscope.info(path)["levels"],
    ) == ("jph", 1)
    with Image.open(path) as saved:
        assert saved.convert(mode, dither=Image.Dither.NONE).tobytes() == original.tobytes()
        assert saved.info.get("icc_profile") == original.info["icc_profile"]
        assert saved.info["dpi"] == pytest.approx((300, 150), rel=1e-4)
        assert (saved.getexif()[271], saved.info["xmp"]) == ("maker", b"<x/>")


def test_pillow_fails_in_its_own_terms(pillow, tmp_path, monkeypatch):
    cut = io.BytesIO(RGB.read_bytes()[:20_000])
    with pytest.raises(OSError, match="cut short|truncated|ends"):
        Image.open(cut).load()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.warns(htscope.PartialImageWarning):
        Image.open(cut).load()
    with pytest.raises(OSError, match="no mode"):
        Image.open(io.BytesIO(htscope.encode(np.zeros((8, 8, 3), np.float32))))
    with pytest.raises(OSError, match="mode P"):
        Image.new("P", (4, 4)).save(tmp_path / "palette.jph")
    assert not list(tmp_path.iterdir())


def make_array(store, shape, chunks, dtype, codec=None, **more):
    return zarr.create_array(
        store,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        serializer=codec or Htj2k(),
        compressors=None,
        **more,
    )


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype", "coded"),
    [
        ((), (), "i4", (1, 1, 1)),
        ((100,), (60,), ">u2", (1, 1, 60)),
        ((40, 30), (32, 32), "?", (1, 32, 32)),
        ((7, 40, 30), (3, 40, 30), "u2", (3, 40, 30)),
        ((40, 30, 3), (40, 30, 3), "u1", (3, 40, 30)),
        ((20, 20, 20), (16, 16, 8), "f4", (16, 16, 8)),
        ((2, 3, 5, 9, 11), (1, 2, 5, 9, 11), "f2", (10, 9, 11)),
        ((130, 130, 5, 5), (130, 130, 5, 5), "i1", (1, 84_500, 5)),
    ],
)
def test_zarr_chunks_of_any_rank_come_back(tmp_path, shape, chunks, dtype, coded):
    values, settings = (noise(shape, np.int8) | 1).astype(dtype), json.dumps(zarr.config.to_dict())
    with htscope.profile() as profile:
        make_array(tmp_path, shape, chunks, dtype)[...] = values
        np.testing.assert_array_equal(zarr.open_array(tmp_path)[...], values)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "zarr.json"]
    assert sorted(paths(profile)) == ["decode"] * len(files) + ["encode"] * len(files)
    header = htscope.info(files[0])
    assert (len(header["components"]), header["height"], header["width"]) == coded
    assert not header["colour_transform"] and json.dumps(zarr.config.to_dict()) == settings


def test_zarr_takes_options_and_shards_and_refuses_what_it_cannot_hold(tmp_path):
    picture, codec = smooth((64, 96, 3)), Htj2k(colour_transform=True, qstep=0.01)
    make_array(tmp_path / "a", picture.shape, (32, 32, 3), "u1", codec, shards=(64, 96, 3))[...] = (
        picture
    )
    back = zarr.open_array(tmp_path / "a")
    assert back.serializer == codec and 0 < np.abs(back[...] - picture.astype(int)).max() < 12
    with pytest.raises(ValueError, match="up to 32 bits"):
        make_array(tmp_path / "b", (8, 8), (8, 8), "f8")
    array = make_array(tmp_path / "c", (8, 8), (8, 8), "u2")
    array[...] = 1
    for other in (np.ones((4, 16), np.uint16), np.ones((8, 8), np.int16)):
        (tmp_path / "c/c/0/0").write_bytes(htscope.encode(other))
        with pytest.raises(ValueError, match="does not hold"):
            array[...]


def test_a_zarr_array_opens_in_a_process_that_never_imports_htscope(tmp_path):
    values = noise((3, 20, 30), np.uint16)
    make_array(tmp_path / "array", values.shape, values.shape, values.dtype)[...] = values
    # The tests run the package in place, so this stands for what pip would record of it.
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [
        f"[{group}]\n" + "\n".join(map(" = ".join, own.items())) for group, own in groups.items()
    ]
    (record := tmp_path / "htscope-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: htscope\nVersion: 0\n")
    (record / "entry_points.txt").write_text("\n".join(lines))
    script = "import sys, zarr\nprint(zarr.open_array(sys.argv[1])[...].sum())"
    assert int(run_script(tmp_path, script, tmp_path / "array").stdout) == values.sum()


def test_pydicom_and_highdicom_use_htscope_only_once_it_is_the_default(tmp_path):
    original = pydicom.dcmread(get_testdata_file("CT_small.dcm"))
    original.preamble = bytes(128)
    htscope.encode_dataset(original).save_as(path := tmp_path / "ct.dcm")
    readers = [
        lambda: pydicom.dcmread(path).pixel_array,
        lambda: highdicom.imread(path).get_stored_frame(1),
        lambda: highdicom.imread(path, lazy_frame_retrieval=True).get_stored_frame(1),
    ]
    for default in (True, False):
        htscope.register_pydicom(default=default)
        with htscope.profile() as profile:
            for read in readers:
                assert_same(read(), original.pixel_array)
        assert paths(profile) == ["decode"] * len(readers) * default
