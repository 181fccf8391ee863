#!/usr/bin/env python3
"""Write the four benchmark workloads as folders of HTJ2K codestreams.

Usage: make_workloads.py OUT_DIR [--seed N]
Needs numpy, scikit-image, pydicom and pillow, and OpenJPH's ojph_compress on PATH.
The pixels are real photographs, microscopy and CT at their own resolution, taken
from the sample data that scikit-image and pydicom ship.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom.data import get_testdata_file
from skimage import data

LOSSLESS = ["-reversible", "true"]
LOSSY = ["-reversible", "false", "-qstep", "0.02"]
FIRST_SSIZ_OFFSET = 42


def crop(image: np.ndarray, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    top = rng.integers(image.shape[0] - height + 1)
    left = rng.integers(image.shape[1] - width + 1)
    piece = image[top : top + height, left : left + width]
    return piece[:: rng.choice([1, -1]), :: rng.choice([1, -1])]


def uhd_frame(rng: np.random.Generator) -> np.ndarray:
    """A 3840x2160 mosaic of photographs."""
    photos = [
        data.astronaut(),
        data.coffee(),
        data.chelsea(),
        data.rocket(),
        data.immunohistochemistry(),
        data.hubble_deep_field(),
        data.retina(),
    ]
    rows = [
        np.hstack([crop(photos[rng.integers(len(photos))], 270, 384, rng) for _ in range(10)])
        for _ in range(8)
    ]
    return np.vstack(rows)


def compress(pixels: np.ndarray, target: Path, flags: list[str]) -> None:
    """Encode 8-bit RGB or signed 16-bit grey pixels."""
    target.parent.mkdir(parents=True, exist_ok=True)
    height, width = pixels.shape[:2]
    signed = pixels.dtype == np.int16
    if signed:
        # ojph_compress clips negative input, so code the samples with the level shift added
        # and then mark the component as signed: the coded bits are the same.
        name, header = "in.pgm", f"P5\n{width} {height}\n65535\n"
        pixels = (pixels.astype(np.int32) + 32768).astype(">u2")
    else:
        name, header = "in.ppm", f"P6\n{width} {height}\n255\n"
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, name)
        source.write_bytes(header.encode() + pixels.tobytes())
        subprocess.run(
            ["ojph_compress", "-i", source, "-o", target, *flags],
            check=True,
            stdout=subprocess.DEVNULL,
        )
    if signed:
        codestream = bytearray(target.read_bytes())
        codestream[FIRST_SSIZ_OFFSET] |= 0x80
        target.write_bytes(codestream)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)

    frame = uhd_frame(rng)
    compress(frame, args.out / "uhd-lossless/000.j2c", LOSSLESS)
    compress(frame, args.out / "uhd-lossy/000.j2c", LOSSY)

    head = pydicom.dcmread(str(get_testdata_file("J2K_pixelrep_mismatch.dcm"))).pixel_array
    for index in range(16):
        moved = np.roll(np.rot90(head, index), rng.integers(-24, 25, 2), (0, 1))
        compress(moved, args.out / f"ct-series/{index:03}.j2c", LOSSLESS)

    tissue = data.immunohistochemistry()
    for index in range(64):
        compress(crop(tissue, 256, 256, rng), args.out / f"slide-tiles/{index:03}.j2c", LOSSY)


if __name__ == "__main__":
    main()
