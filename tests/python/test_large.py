"""Images that are larger than the memory budget, judged by tifffile and OpenJPEG."""

import filecmp

import numpy as np
import pytest
import tifffile
from PIL import Image

from support import (
    assert_same,
    command,
    needs_command,
    needs_whole_sweep,
    openjpeg_decode,
    peak_memory,
    sample,
    smooth,
)

pytestmark = needs_command

PICTURE = smooth((700, 900))
TIGHT = "--max-memory", "1500K"
# What the program itself may take beyond the budget.
ALLOWANCE = 32_000_000
WRITERS = {
    "strips.tif": lambda path: tifffile.imwrite(path, PICTURE, compression="lzw", rowsperstrip=9),
    "tiles.tif": lambda path: tifffile.imwrite(path, PICTURE, compression="zlib", tile=(48, 80)),
    "a.png": lambda path: Image.fromarray(PICTURE).save(path),
    "one_strip.tif": lambda path: tifffile.imwrite(path, PICTURE, rowsperstrip=700),
    "a.ppm": lambda path: Image.fromarray(PICTURE).save(path),
    "a.npy": lambda path: np.save(path, PICTURE),
}


@pytest.mark.parametrize("name", sample(WRITERS, 3))
def test_tiles_one_by_one_make_the_same_file(name, tmp_path):
    WRITERS[name](source := tmp_path / name)
    layout = "--tile", "128x96", "--tlm", "--plt"
    command("encode", source, "-o", tmp_path / "whole.jph", *layout)
    command("encode", source, "-o", tmp_path / "tiles.jph", *layout, *TIGHT)
    assert filecmp.cmp(tmp_path / "whole.jph", tmp_path / "tiles.jph", shallow=False)
    assert_same(openjpeg_decode(tmp_path / "tiles.jph"), PICTURE)
    assert "--tile" in command("encode", source, "-o", tmp_path / "a.j2c", *TIGHT, status=1).stderr


@pytest.mark.parametrize("is_lossy", [False, True])
def test_part_1_is_transcoded_tile_by_tile(is_lossy, tmp_path):
    Image.fromarray(PICTURE).save(
        old := tmp_path / "a.jp2", tile_size=(96, 96), irreversible=is_lossy
    )
    command("transcode", old, "-o", tmp_path / "a.jph", "--tlm", *TIGHT)
    assert_same(openjpeg_decode(tmp_path / "a.jph"), openjpeg_decode(old))


@pytest.mark.parametrize("flags", sample(["--quality 80", "", "--tile 200x100"], 1))
@pytest.mark.parametrize("part", sample(["--region 33,21,800,650", ""], 1))
def test_bands_make_the_same_picture(flags, part, tmp_path):
    np.save(tmp_path / "a.npy", PICTURE)
    command("encode", tmp_path / "a.npy", "-o", coded := tmp_path / "a.jph", *flags.split())
    for extension in ("npy", "raw", "tif", "png"):
        whole, banded = tmp_path / f"whole.{extension}", tmp_path / f"banded.{extension}"
        command("decode", coded, "-o", whole, *part.split())
        command("decode", coded, "-o", banded, *part.split(), "--max-memory", "4M")
        if extension == "png":
            assert_same(np.asarray(Image.open(banded)), np.asarray(Image.open(whole)))
        else:
            assert filecmp.cmp(whole, banded, shallow=False)


@pytest.mark.parametrize("compression", ["none", "lzw", "deflate"])
@pytest.mark.parametrize("tile", [[], ["--tiff-tile", "64x48"]])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_tiff_output_is_tiled_and_compressed(compression, tile, dtype, tmp_path):
    picture = PICTURE[:201, :303].astype(dtype) * dtype(1 if dtype == np.uint8 else -99)
    np.save(tmp_path / "a.npy", picture)
    command("encode", tmp_path / "a.npy", "-o", tmp_path / "a.jph")
    flags = "--tiff-compression", compression, *tile
    command("decode", tmp_path / "a.jph", "-o", tmp_path / "a.tif", *flags)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        page = file.pages[0]
        assert page.compression == {"none": 1, "lzw": 5, "deflate": 8}[compression]
        assert (page.tilewidth, page.tilelength) == ((64, 48) if tile else (0, 0))
        assert_same(page.asarray(), picture)


@needs_whole_sweep
@pytest.mark.parametrize(
    ("side", "budget", "tile"), [(4800, 24 << 20, 512), (40_000, 512 << 20, 1024)]
)
def test_a_huge_image_stays_within_the_budget(side, budget, tile, tmp_path):
    step = 800
    pattern, corners = smooth((step, step)) & 0xF0, range(0, side, step)

    def tiles():
        return (pattern + (x + 3 * y) // step % 16 for y in corners for x in corners)

    shape = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (step, step)}
    tifffile.imwrite(tmp_path / "a.tif", tiles(), **shape, bigtiff=True)
    jobs = [
        ("encode", "a.tif", "a.jph", "--tile", f"{tile}x{tile}", "--tlm"),
        ("transcode", "a.jph", "b.jph", "--plt"),
        ("decode", "b.jph", "b.tif"),
    ]
    for verb, source, output, *flags in jobs:
        words = verb, tmp_path / source, "-o", tmp_path / output, *flags
        peak = peak_memory(*words, "--max-memory", budget, "--threads", 2)
        print(f"{verb} held {peak} bytes")
        assert peak <= budget + ALLOWANCE
        (tmp_path / source).unlink()
    decoded, expected = tifffile.memmap(tmp_path / "b.tif", mode="r"), tiles()
    (tmp_path / "b.tif").unlink()
    for y in corners:
        for x in corners:
            assert np.array_equal(decoded[y : y + step, x : x + step], next(expected))
