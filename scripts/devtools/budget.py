"""The peak memory of commands on folders of large images, against their --max-memory."""

import re
import shutil
from pathlib import Path

import numpy as np

from .commands import Command, ToolError, attempt, peak_bytes, run

ALLOWANCE = 32_000_000
IMAGES = 6
# For images of 9,400 x 9,400 this gives 100 MiB, which holds one image but not two.
DECODE_BUDGET_PER_PIXEL = (100 << 20) / 9400**2


def write_picture(path: Path, side: int, noise_bits: int) -> None:
    """A grey ramp, with noise in its lowest bits to set the size of its coded file."""
    steps = (np.arange(side) * 96 // side).astype(np.uint8)
    noise = np.random.default_rng(0).integers(0, 1 << noise_bits, (side, side), np.uint8)
    with path.open("wb") as file:
        file.write(f"P5 {side} {side} 255\n".encode())
        (steps[:, None] + steps + noise).tofile(file)


def folder_of(file: Path) -> Path:
    folder = file.with_name(f"{file.name}-folder")
    folder.mkdir()
    for number in range(IMAGES):
        (folder / f"{number}{file.suffix}").hardlink_to(file)
    return folder


def _encoding_budget(htscope: Path, picture: Path, scratch: Path) -> int:
    """Return the memory that encoding one picture needs, plus twice its file's size."""
    size = picture.stat().st_size
    command: Command = [htscope, "encode", picture, "-o", scratch / "refused.jph"]
    needed = re.search(r"needs at least (\d+)", attempt([*command, f"--max-memory={size}"]).output)
    if not needed:
        raise ToolError("encoding was not refused with a budget that holds only the pixels")
    return int(needed[1]) + 2 * picture.with_suffix(".jph").stat().st_size


def check(htscope: Path, scratch: Path, side: int) -> bool:
    """Print each command's peak, and tell whether all are within their budgets."""
    smooth, noisy = scratch / "smooth.pgm", scratch / "noisy.pgm"
    for picture, noise_bits in ((smooth, 0), (noisy, 3)):
        write_picture(picture, side, noise_bits)
        run([htscope, "encode", picture, "-o", picture.with_suffix(".jph"), "--backend", "cpu"])
    coded = noisy.with_suffix(".jph")
    smooth_files, noisy_files = folder_of(smooth.with_suffix(".jph")), folder_of(coded)
    one_image, one_file = round(side**2 * DECODE_BUDGET_PER_PIXEL), coded.stat().st_size
    jobs: list[tuple[str, Command, int]] = [
        ("decode", ["decode", smooth_files, "--format", "png"], one_image),
        ("decode, noisy", ["decode", noisy_files, "--format", "raw"], one_image + one_file),
        ("decode, overlapping", ["decode", noisy_files, "--format", "raw"], 3 * one_image),
        ("encode", ["encode", folder_of(noisy)], _encoding_budget(htscope, noisy, scratch)),
        ("transcode", ["transcode", noisy_files], 4 * one_file),
    ]
    passed = True
    for name, words, budget in jobs:
        flags: Command = ["-o", scratch / "out", "--backend", "cpu", "--max-memory", str(budget)]
        peak = peak_bytes([htscope, *words, *flags])
        shutil.rmtree(scratch / "out")
        is_within = peak <= budget + ALLOWANCE
        verdict = "within" if is_within else "OVER"
        print(f"{name}: {peak / 1e6:.0f} MB, {verdict} a budget of {budget / 1e6:.0f} + 32 MB")
        passed &= is_within
    return passed
