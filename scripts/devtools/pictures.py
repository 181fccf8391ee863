"""Writes testdata/pictures with other programs than ours, for the tests of the readers.

Usage: pictures.py FOLDER TIFFCP
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import png
import tifffile
from PIL import Image

Array = np.ndarray[Any, Any]
# Each side is longer than one TIFF tile, and is not a multiple of 8.
WIDTH, HEIGHT = 19, 21
# Few enough pixels for a palette.
PALETTE_HEIGHT = 13
# Only the colour space in its header is ever read.
ICC_PROFILE = bytes(16) + b"RGB " + bytes(range(251))


class Ramps:
    """Gives the samples of a test picture, and a name from which a test can make them again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(
        self, name: str, channels: int, depth: str, height: int = HEIGHT
    ) -> tuple[Path, Array]:
        signed, bits = depth[0] == "i", int(depth[1:])
        y, x, channel = np.indices((height, WIDTH, channels))
        samples = (x * 1543 + y * 1291 + channel * 2903 >> 16 - bits) - (signed << bits - 1)
        stem, extension = name.split(".")
        path = self.folder / f"{stem}.{WIDTH}x{height}x{channels}.{depth}.{extension}"
        return path, samples.astype(f"{depth[0]}{(bits + 7) // 8}").squeeze()


def _indexed(samples: Array) -> tuple[Array, Array]:
    """Return a palette, and each pixel's index into it."""
    palette, indices = np.unique(samples.reshape(-1, samples.shape[2]), axis=0, return_inverse=True)
    return palette, indices.reshape(samples.shape[:2]).astype(np.uint8)


def write_pngs(ramp: Ramps, refused: Path) -> None:
    def write(path: Path, samples: Array, **options: object) -> None:
        with path.open("wb") as file:
            rows = samples.reshape(len(samples), -1).tolist()
            png.Writer(WIDTH, len(samples), **options).write(file, rows)

    # pypng scales the odd depths, and records them in sBIT.
    kinds = [(1, 1), (1, 2), (1, 4), (1, 12), (2, 8), (2, 16), (3, 5), (3, 8), (3, 16), (4, 16)]
    for index, (channels, bits) in enumerate(kinds):
        interlace = index % 2 == 1
        name = "png-interlaced.png" if interlace else "png.png"
        colours = {"greyscale": channels < 3, "alpha": channels in (2, 4)}
        path, samples = ramp(name, channels, f"u{bits}")
        write(path, samples, bitdepth=bits, interlace=interlace, **colours)
    for channels in (3, 4):
        path, samples = ramp("png-palette.png", channels, "u8", PALETTE_HEIGHT)
        palette, indices = _indexed(samples)
        write(path, indices, palette=[tuple(colour) for colour in palette.tolist()])

    path, samples = ramp("png-false-sbit.png", 1, "u16")
    write(path, samples, greyscale=True, bitdepth=16)
    header, *rest = png.Reader(bytes=path.read_bytes()).chunks()
    with path.open("wb") as file:
        png.write_chunks(file, [header, (b"sBIT", bytes([12])), *rest])

    path, samples = ramp("png-icc.png", 4, "u8")
    picture = Image.fromarray(samples)
    picture.save(path, icc_profile=ICC_PROFILE)
    picture.save(refused / "an_animated_PNG.png", save_all=True, append_images=[picture.rotate(90)])


def write_tiffs(ramp: Ramps) -> None:
    def write(name: str, channels: int, depth: str, **options: object) -> None:
        path, samples = ramp(f"tiff-{name}.tif", channels, depth)
        if options.get("planarconfig") == "separate":
            samples = np.moveaxis(samples, 2, 0)
        tifffile.imwrite(path, samples, **options)

    write("big-endian", 1, "i16", byteorder=">", rowsperstrip=4)
    write("signed", 1, "i8")
    write("bigtiff", 3, "u16", bigtiff=True, byteorder=">", compression="zlib", predictor=True)
    write("planar-tiles", 3, "u16", photometric="rgb", planarconfig="separate", tile=(16, 16))
    write("planar", 5, "u8", photometric="minisblack", planarconfig="separate", rowsperstrip=8)
    write("extras", 5, "u8", photometric="rgb", planarconfig="contig", extrasamples=(0, 0))
    write("grey-alpha", 2, "u16", photometric="minisblack", extrasamples=(2,), bigtiff=True)
    write("icc", 4, "u8", photometric="rgb", extrasamples=(2,), iccprofile=ICC_PROFILE)
    write("false-range", 1, "u16", extratags=[(281, "H", 1, 4095, True)])

    for depth in ("u8", "u16"):
        path, samples = ramp("tiff-white-is-zero.tif", 1, depth)
        tifffile.imwrite(path, ~samples, photometric="miniswhite")
        path, samples = ramp("tiff-palette.tif", 3, depth, PALETTE_HEIGHT)
        palette, indices = _indexed(samples)
        colours = np.zeros((3, 256), np.uint16)
        colours[:, : len(palette)] = palette.T.astype(np.uint16) * (257 if depth == "u8" else 1)
        tifffile.imwrite(path, indices, photometric="palette", colormap=colours)

    # Pillow applies the tag when it reads, and so confirms each turn.
    turns = Image.Transpose
    stored = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE]
    for tag, turn in enumerate([*stored, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270], 2):
        path, samples = ramp(f"tiff-orientation{tag}.tif", 1, "u8", height=5)
        Image.fromarray(samples).transpose(turn).save(path, tiffinfo={274: tag})
        with path.open("rb") as stream:
            assert np.array_equal(np.asarray(Image.open(stream)), samples), tag

    path, samples = ramp("tiff-thumbnail.tif", 1, "u8")
    tifffile.imwrite(path, samples, metadata=None)
    tifffile.imwrite(path, samples[::4, ::4], append=True, subfiletype=1, metadata=None)

    for bits in (4, 12):
        path, samples = ramp("tiff-packed.tif", 1, f"u{bits}")
        digits = samples[..., None] >> np.arange(bits)[::-1] & 1
        tifffile.imwrite(path, np.packbits(digits.reshape(HEIGHT, -1), axis=1), metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            file.pages.first.tags["ImageWidth"].overwrite(WIDTH)
            file.pages.first.tags["BitsPerSample"].overwrite(bits)


def write_compressed_tiffs(ramp: Ramps, tiffcp: str) -> None:
    tiles = "-t -w 16 -l 16"
    for name, channels, depth, flags in [
        ("lzw", 3, "u8", "-c lzw -r 5"),
        ("lzw-tiles", 3, "u16", f"-c lzw:2 -B {tiles}"),
        ("lzw-planar-tiles", 3, "u8", f"-c lzw -p separate {tiles}"),
        ("deflate-tiles", 1, "i16", f"-c zip:2 {tiles}"),
        ("packbits", 4, "u8", "-c packbits"),
        ("bilevel", 1, "u1", "-c none"),
        ("fax", 1, "u1", "-c g4 -r 8"),
        ("fax-reversed", 1, "u1", "-c g4 -f lsb2msb"),
        ("jpeg-ycbcr", 3, "u8", "-c jpeg:98 -r 16"),
        ("jpeg-rgb", 3, "u8", "-c jpeg:r:98 -r 16"),
        ("jpeg-grey", 1, "u8", "-c jpeg:98 -r 16"),
    ]:
        path, samples = ramp(f"tiff-{name}.tif", channels, depth)
        with tempfile.TemporaryDirectory() as scratch:
            plain = Path(scratch, "plain.tif")
            if depth == "u1":
                tifffile.imwrite(plain, samples == 0, photometric="miniswhite")
            else:
                tifffile.imwrite(plain, samples)
            subprocess.run([tiffcp, *flags.split(), plain, path], check=True)


def write_arrays(ramp: Ramps) -> None:
    path, samples = ramp("npy-bool.npy", 1, "u1")
    np.save(path, samples.astype(bool))
    path, samples = ramp("npy-big-endian.npy", 3, "i16")
    np.save(path, samples.astype(">i2"))
    for channels, depth in ((1, "i8"), (3, "u16")):
        path, samples = ramp("npy-fortran.npy", channels, depth)
        np.save(path, np.asfortranarray(samples))
    for version in (1, 2, 3):
        path, samples = ramp(f"npy-version{version}.npy", 2 * version - 1, "u8")
        with path.open("wb") as file:
            np.lib.format.write_array(file, samples, version=(version, 0))


def write_netpbm(ramp: Ramps) -> None:
    for name, channels, depth in (("pbm", 1, "u1"), ("pgm", 1, "u16"), ("ppm", 3, "u8")):
        path, samples = ramp(f"pillow.{name}", channels, depth)
        Image.fromarray(samples.astype(bool) if depth == "u1" else samples).save(path)


def write_refused(folder: Path) -> None:
    """Write files that must be refused. Each one's name holds words of its error."""
    grey = np.zeros((5, 6), np.uint8)
    np.save(folder / "64-bit_floats.npy", grey.astype(np.float64))
    np.save(folder / "64-bit.npy", grey.astype(np.int64))
    np.save(folder / "4-dimensional.npy", grey[None, None])
    np.save(folder / "structured.npy", np.zeros((2, 2), [("red", "u1")]))
    np.save(folder / "is_empty.npy", grey[:0])
    tifffile.imwrite(folder / "64-bit_floats.tif", grey.astype(np.float64))
    tifffile.imwrite(folder / "64-bit.tif", grey.astype(np.uint64))
    tifffile.imwrite(folder / "several_pages.tif", np.stack([grey] * 2))
    tifffile.imwrite(folder / "stack.tif", np.stack([grey] * 2), imagej=True, truncate=True)
    for mode, name in (("CMYK", "CMYK"), ("YCbCr", "YCbCr"), ("LAB", "CIELab")):
        Image.new(mode, (6, 5)).save(folder / f"{name}.tif")
    Image.new("1", (6, 5)).save(folder / "compressed_with_Fax3.tif", compression="group3")


def main(folder: Path, tiffcp: str) -> None:
    ramps, refused = folder / "ramps", folder / "refused"
    for each in (ramps, refused):
        shutil.rmtree(each, ignore_errors=True)
        each.mkdir(parents=True)
    ramp = Ramps(ramps)
    write_pngs(ramp, refused)
    write_tiffs(ramp)
    write_compressed_tiffs(ramp, tiffcp)
    write_arrays(ramp)
    write_netpbm(ramp)
    write_refused(refused)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
