"""Metadata on its way through the command, judged by Pillow, tifffile, GDAL and jpylyzer."""

import json
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from support import assert_same, command, needs_command, needs_program, smooth

pytestmark = needs_command

PICTURE = smooth((90, 120))
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/">größe</x:xmpmeta>'.encode()
ORIENTATION, MAKE, XMP_TAG, EXIF_DIRECTORY, TAKEN = 274, 271, 700, 34665, 36867
SCALE, TIE_POINTS, MATRIX = 33550, 33922, 34264
PLACES = {
    "upright": [(SCALE, "d", 3, (30, 20, 0)), (TIE_POINTS, "d", 6, (2, 1, 0, 5e5, 4e6, 0))],
    "rotated": [(MATRIX, "d", 16, (8, 6, 0, 5e5, 6, -8, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1))],
}


def write_described(path, orientation=1):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ORIENTATION], exif[MAKE] = orientation, "a maker"
    exif[EXIF_DIRECTORY] = {TAKEN: "2020:01:02 03:04:05"}
    if path.suffix == ".tif":
        exif[XMP_TAG] = XMP
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    Image.fromarray(PICTURE).save(path, exif=exif.tobytes(), dpi=(300, 150), pnginfo=text)


def write_placed(path, place, raster_type=1):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_type, 3072, 0, 1, 32633)
    tifffile.imwrite(path, PICTURE, extratags=[*PLACES[place], (34735, "H", len(keys), keys)])


def assert_valid(path):
    from jpylyzer import jpylyzer

    verdict = jpylyzer.checkOneFile(str(path), "jph" if path.suffix == ".jph" else "jhc")
    assert verdict.findtext("isValid") == "True", [it.tag for it in verdict.find("tests").iter()]


@pytest.mark.parametrize("first", ["png", "tif"])
@pytest.mark.parametrize("last", ["png", "tif"])
def test_resolution_xmp_and_exif_travel(first, last, tmp_path):
    write_described(source := tmp_path / f"a.{first}")
    assert command("encode", source, "-o", tmp_path / "a.jph").stderr == ""
    command("transcode", tmp_path / "a.jph", "-o", tmp_path / "b.jph", "--plt")
    for reduce in (0, 1):
        output = tmp_path / f"{reduce}.{last}"
        assert command("decode", tmp_path / "b.jph", "--reduce", reduce, "-o", output).stderr == ""
        with Image.open(output) as picture:
            exif = picture.getexif()
            assert picture.info["dpi"] == pytest.approx((300 >> reduce, 150 >> reduce), rel=1e-3)
            assert (picture.info["xmp"], exif[MAKE]) == (XMP, "a maker")
            assert exif.get_ifd(EXIF_DIRECTORY)[TAKEN] == "2020:01:02 03:04:05"
    found = json.loads(command("info", tmp_path / "b.jph", "--json").stdout)
    assert (found["tlm"], found["plt"]) == (False, True)
    assert {"XMP", "EXIF"} <= set(
        " ".join(found["boxes"]).replace("(", "").replace(")", "").split()
    )


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_picture_is_shown_the_same_way_up(extension, orientation, tmp_path):
    write_described(source := tmp_path / f"a.{extension}", orientation)
    command("encode", source, "-o", tmp_path / "a.jph")
    command("decode", tmp_path / "a.jph", "-o", tmp_path / "b.png")
    with Image.open(tmp_path / "b.png") as picture:
        shown = np.asarray(ImageOps.exif_transpose(picture))
    assert_same(shown, np.rot90(PICTURE, {3: 2, 6: -1}[orientation]))


def test_a_part_keeps_its_place_on_the_ground(tmp_path):
    write_placed(tmp_path / "a.tif", "upright")
    command("encode", tmp_path / "a.tif", "-o", tmp_path / "a.jph")
    part = "--region", "40,20,50,50", "--reduce", 1
    command("decode", tmp_path / "a.jph", *part, "-o", tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        found = file.geotiff_metadata
    assert found["ModelPixelScale"] == [60, 40, 0] and found["ProjectedCSTypeGeoKey"] == 32633
    assert found["ModelTiepoint"] == [0, 0, 0, 5e5 + 38 * 30, 4e6 - 19 * 20, 0]
    assert "GeoTIFF" in command("decode", tmp_path / "a.jph", "-o", tmp_path / "b.png").stderr


def by_gdal(path):
    found = json.loads(subprocess.check_output(["gdalinfo", "-json", path]))
    system = found["coordinateSystem"]["wkt"].rpartition("ID[")[2]
    assert system == '"EPSG",32633]]'
    return found["size"], np.round(found["geoTransform"], 6).tolist(), system


@needs_program("gdal_translate")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("raster_type", [1, 2])
def test_gdal_finds_the_same_transform_and_coordinate_system(place, raster_type, tmp_path):
    def translate(*words):
        subprocess.run(["gdal_translate", "-q", *map(str, words)], check=True, cwd=tmp_path)

    write_placed(source := tmp_path / "a.tif", place, raster_type)
    translate(source, "gdal.jp2", "-co", "GMLJP2=NO", "-co", "RESOLUTIONS=3")
    translate(source, "part.tif", "-srcwin", 40, 20, 48, 64, "-outsize", 12, 16)
    command("encode", source, "-o", tmp_path / "encoded.jph")
    command("transcode", tmp_path / "gdal.jp2", "-o", tmp_path / "transcoded.jph")
    assert by_gdal(tmp_path / "encoded.jph") == by_gdal(source)
    assert by_gdal(tmp_path / "transcoded.jph") == by_gdal(tmp_path / "gdal.jp2")
    for name in ("encoded.jph", "transcoded.jph", "gdal.jp2"):
        for flags, expected in (("", "a.tif"), ("--region 40,20,48,64 --reduce 2", "part.tif")):
            command("decode", tmp_path / name, *flags.split(), "-o", tmp_path / "b.tif")
            assert by_gdal(tmp_path / "b.tif") == by_gdal(tmp_path / expected)


@pytest.mark.parametrize("flags", ["", "--bpp 2", "--tile 64x64 --tlm --plt --max-memory 150K"])
def test_jpylyzer_finds_the_files_valid(flags, tmp_path):
    pytest.importorskip("jpylyzer")
    write_described(tmp_path / "a.png")
    write_placed(tmp_path / "b.tif", "upright")
    for source in ("a.png", "b.tif"):
        for output in ("a.jph", "a.j2c"):
            command("encode", tmp_path / source, "-o", tmp_path / output, *flags.split())
            assert_valid(tmp_path / output)
        command("transcode", tmp_path / "a.jph", "-o", tmp_path / "b.jph")
        assert_valid(tmp_path / "b.jph")
