"""Floats and samples of over 16 bits, against OpenJPH, OpenEXR and tifffile."""

import os
import struct
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile

import htscope
from support import BACKENDS, command, needs_command

OPENJPH = Path(os.environ.get("OPENJPH_PREFIX", ""), "bin")
needs_openjph = pytest.mark.skipif(
    not (OPENJPH / "ojph_expand").exists(), reason="needs OPENJPH_PREFIX"
)
TYPES = ["uint32", "int32", "float16", "float32"]


def any_bits(shape, dtype, seed=0):
    """Noise, with NaNs among its floats; then smooth rows; then rare extremes among zeros."""
    random, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    bits, third = random.integers(0, 1 << 8 * size, shape, f"u{size}"), shape[0] // 3
    bits[third:-third] = np.cumsum(bits[third:-third] >> 12, 1, bits.dtype)
    top = 1 << 8 * size - 1
    extremes = np.array([0, top - 1, top, 2 * top - 1], bits.dtype)
    bits[-third:] = random.choice(extremes, bits[-third:].shape, p=[0.85, 0.05, 0.05, 0.05])
    return bits.view(dtype)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(it.view(f"u{it.itemsize}") for it in (actual, expected)))


def openjph(program, *arguments):
    subprocess.run([OPENJPH / program, *map(str, arguments)], check=True, capture_output=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", TYPES)
def test_arrays_keep_every_bit(dtype, backend):
    image = any_bits((45, 70, 3), dtype)
    coded = htscope.encode(image, backend=backend, container="jph")
    assert htscope.info(coded)["components"][0].get("float", False) == ("float" in dtype)
    assert_same_bits(htscope.decode(coded, backend=backend, picture=True), image)
    out = np.empty((1, *image.shape), dtype)
    htscope.Decoder(backend=backend).decode_into([htscope.transcode(coded, backend=backend)], out)
    assert_same_bits(out[0], image)
    if backend == "cuda":
        on_gpu = htscope.decode(coded, to_device=True)
        assert on_gpu.dtype == dtype and htscope.encode(on_gpu, container="jph") == coded


@needs_openjph
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("channels", [1, 3])
def test_openjph_exchanges_floats_with_us(tmp_path, backend, channels):
    image, picture, coded = (
        any_bits((66, 130, channels), "float32").squeeze(),
        tmp_path / "a.pfm",
        tmp_path / "a.j2c",
    )
    header = b"P%c\n130 66\n-1.0\n" % b"fF"[channels // 3]
    picture.write_bytes(header + image[::-1].tobytes())
    openjph("ojph_compress", "-i", picture, "-o", coded, "-reversible", "true", "-bit_depth", 32)
    assert_same_bits(htscope.decode(coded, backend=backend), image)
    coded.write_bytes(htscope.encode(image, backend=backend))
    openjph("ojph_expand", "-i", coded, "-o", picture := tmp_path / "b.pfm")
    assert picture.read_bytes().endswith(image[::-1].tobytes())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("bits", "dtype"),
    [
        (20, "uint32"),
        (24, "int32"),
        (25, "uint32"),
        (28, "uint32"),
        (31, "uint32"),
        (32, "uint32"),
        (32, "int32"),
    ],
)
def test_openjph_exchanges_deep_integers_with_us(backend, bits, dtype):
    """Through imagecodecs, since OpenJPH's own programs clip raw input."""
    image = any_bits((66, 130), dtype) >> 32 - bits
    assert_same_bits(
        imagecodecs.htj2k_decode(htscope.encode(image, bit_depth=bits, backend=backend)), image
    )
    assert_same_bits(
        htscope.decode(imagecodecs.htj2k_encode(image, reversible=True), backend=backend), image
    )


def exr_chunk(file):
    """The place of the length of the only chunk's data, and that of its codestream."""
    codestream = file.index(b"\xff\x4f\xff\x51")
    return file.rindex(b"HT", 0, codestream) - 4, codestream


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "types",
    [
        {"Y": "float16"},
        {"Z": "uint32"},
        dict.fromkeys("RGB", "float32"),
        dict.fromkeys("RGBA", "float16"),
        {**dict.fromkeys("RGB", "float16"), "Z": "float32", "id": "uint32"},
    ],
)
def test_openexr_exchanges_codestreams_with_us(tmp_path, backend, types):
    planes = {name: any_bits((30, 150), dtype, ord(name[0])) for name, dtype in types.items()}
    # OpenEXR leaves a chunk as it is unless it shrinks.
    for plane in planes.values():
        plane[2:12] = 0
    path = str(tmp_path / "a.exr")
    header = {"compression": OpenEXR.HTJ2K32_COMPRESSION, "type": OpenEXR.scanlineimage}
    OpenEXR.File(header, dict(planes)).write(path)
    file = Path(path).read_bytes()
    length, codestream = exr_chunk(file)
    components = htscope.decode(file[codestream:], layout="components", backend=backend)
    for component, plane in zip(components, planes.values(), strict=True):
        if component.dtype == plane.dtype:
            assert_same_bits(component, plane)
        else:
            np.testing.assert_array_equal(
                component.view(np.uint32), plane.astype(np.float32).view(np.uint32)
            )

    is_alike = len(set(types.values())) == 1
    if is_alike:
        ours = htscope.encode(components, layout="components", backend=backend)
    else:
        ours = htscope.transcode(file[codestream:], block=(32, 32), backend=backend)
    chunk = file[length + 4 : codestream] + ours
    Path(path).write_bytes(file[:length] + struct.pack("<I", len(chunk)) + chunk)
    with OpenEXR.File(path, separate_channels=True) as read:
        for name, plane in planes.items():
            assert_same_bits(read.channels()[name].pixels, plane)


@needs_command
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"byteorder": ">", "planarconfig": "separate"},
        {"compression": "zlib", "predictor": True, "tile": (32, 48)},
        {"compression": "lzw", "predictor": True, "byteorder": ">"},
    ],
)
def test_the_command_takes_tiff_and_npy_there_and_back(tmp_path, dtype, saved):
    image, source, coded = any_bits((45, 70, 3), dtype), tmp_path / "in.tif", tmp_path / "a.jph"
    tifffile.imwrite(
        source,
        np.moveaxis(image, 2, 0) if "planarconfig" in saved else image,
        photometric="rgb",
        **saved,
    )
    command("encode", source, "-o", coded)
    flags = ["--tiff-compression", "deflate", "--tiff-tile", "32x32"] if "tile" in saved else []
    command("decode", coded, "-o", tmp_path / "out.tif", *flags)
    assert_same_bits(tifffile.imread(tmp_path / "out.tif"), image)
    np.save(
        tmp_path / "in.npy",
        np.asarray(
            image.astype(image.dtype.newbyteorder(saved.get("byteorder", "<"))),
            order="F" if flags else "C",
        ),
    )
    command("encode", tmp_path / "in.npy", "-o", coded)
    command("decode", coded, "-o", tmp_path / "out.npy")
    assert_same_bits(np.load(tmp_path / "out.npy"), image)


@needs_command
@pytest.mark.parametrize("extension", ["tif", "npy", "pgx"])
@pytest.mark.parametrize(
    ("bits", "dtype"), [(17, "uint32"), (24, "int32"), (31, "uint32"), (32, "int32")]
)
def test_the_depth_survives_the_picture_file(tmp_path, extension, bits, dtype):
    (coded := tmp_path / "a.j2c").write_bytes(
        htscope.encode(any_bits((20, 30), dtype) >> 32 - bits, bit_depth=bits)
    )
    command("decode", coded, "-o", tmp_path / f"b.{extension}")
    command("encode", next(tmp_path.glob("b*")), "-o", tmp_path / "c.j2c")
    assert (tmp_path / "c.j2c").read_bytes() == coded.read_bytes()


@needs_command
def test_what_cannot_hold_deep_samples_says_so(tmp_path):
    for name, dtype in (("floats", "float16"), ("deep", "uint32")):
        (tmp_path / f"{name}.j2c").write_bytes(htscope.encode(any_bits((9, 9), dtype)))
    np.save(tmp_path / "doubles.npy", np.zeros((4, 4)))
    np.save(tmp_path / "floats.npy", np.zeros((4, 4), np.float32))
    for verb, source, output, words, *flags in [
        ("decode", "floats.j2c", "out.png", "floating-point samples as PNG"),
        ("decode", "floats.j2c", "out.pgx", "floating-point samples as PGX"),
        ("decode", "deep.j2c", "out.pgm", "32-bit samples as PGM"),
        ("decode", "floats.j2c", "out.y4m", "Y4M"),
        ("encode", "doubles.npy", "out.jph", "64-bit floats"),
        ("encode", "floats.npy", "out.jph", "lossy coding of floating-point", "--quality", 90),
    ]:
        assert (
            words
            in command(verb, tmp_path / source, "-o", tmp_path / output, *flags, status=1).stderr
        )
    assert not list(tmp_path.glob("out*"))
    assert b"16-bit float" in command("info", tmp_path / "floats.j2c").stdout


@needs_command
@pytest.mark.parametrize("extension", ["tif", "npy"])
def test_half_floats_beside_single_ones_are_written_as_single_ones(tmp_path, extension):
    planes = {"A": np.full((30, 150), 0.1, np.float16), "B": np.full((30, 150), 0.1, np.float32)}
    header = {"compression": OpenEXR.HTJ2K32_COMPRESSION, "type": OpenEXR.scanlineimage}
    OpenEXR.File(header, dict(planes)).write(str(tmp_path / "a.exr"))
    file, out = (tmp_path / "a.exr").read_bytes(), tmp_path / f"out.{extension}"
    (tmp_path / "a.j2c").write_bytes(file[exr_chunk(file)[1] :])
    command("decode", tmp_path / "a.j2c", "-o", out)
    written = np.load(out) if extension == "npy" else tifffile.imread(out)
    assert_same_bits(written, np.dstack([*planes.values()]))


@pytest.mark.parametrize("dtype", ["int16", *TYPES])
def test_a_slide_s_blank_patch_has_the_type_of_its_tiles(tmp_path, dtype):
    tile, path = any_bits((32, 32), dtype), tmp_path / "slide.tif"
    tiles = iter([htscope.encode(tile), b""])
    tifffile.imwrite(path, tiles, shape=(32, 64), dtype=dtype, tile=(32, 32), compression=34712)
    with pytest.warns(UserWarning, match="no tile"):
        present, blank = htscope.Slide(path).read_batch([(0, 0, 32, 32), (32, 0, 32, 32)])
    assert_same_bits(present, tile)
    assert_same_bits(blank, np.zeros_like(tile))
