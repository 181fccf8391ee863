"""Times the UHD picture in other layouts and deliveries, beside nvJPEG2000."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import peers
from .commands import Command, run
from .peers import DECODE_ONLY, LOSSY_STEP, NVJPEG2K_LOSSY_STEP, Row, measure

IMAGES = "64"
# The target in every cell is to be at least as fast as the peer.
TARGETS = (1, 1, 1, 1)
# BT.709: Y, Cb and Cr from R, G and B.
TO_YCBCR = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])


class Layout(NamedTuple):
    name: str
    picture: str
    flags: Sequence[str]
    # For a lossy layout. The peer's step is in grey levels, so it grows with the depth.
    peer_step: str | None


LAYOUTS = (
    Layout("32×32 blocks", "rgb8.npy", ("--block", "32x32"), NVJPEG2K_LOSSY_STEP),
    Layout("1024² tiles", "rgb8.npy", ("--tile", "1024x1024"), NVJPEG2K_LOSSY_STEP),
    Layout("12-bit RGB, lossless", "rgb12.pgx", (), None),
    Layout("10-bit 4:2:2", "yuv422.pgx", (), str(4 * int(NVJPEG2K_LOSSY_STEP))),
)
# Each with its value of HTSCOPE_BENCH_PIXELS.
DELIVERIES = {
    "interleaved pixels": "interleaved",
    "pixels to ordinary host memory": "host",
    "pixels to pinned host memory": "pinned",
}


def _write_pgx(path: Path, planes: Sequence[np.ndarray], depth: int) -> None:
    for number, plane in enumerate(planes):
        header = f"PG ML + {depth} {plane.shape[1]} {plane.shape[0]}\n".encode()
        samples = np.clip(np.rint(plane), 0, 2**depth - 1).astype(">u2")
        path.with_stem(f"{path.stem}_{number}").write_bytes(header + samples.tobytes())


def _write_pictures(htscope: Path, frame: Path, folder: Path) -> None:
    run([htscope, "decode", "--backend", "cpu", frame, "-o", folder / "rgb8.npy"])
    rgb = np.load(folder / "rgb8.npy").astype(np.float32)
    # The four added low bits are noise, as they mostly are in a camera's picture.
    noise = np.random.default_rng(0).integers(16, size=rgb.shape, dtype=np.uint8)
    _write_pgx(folder / "rgb12.pgx", list(np.moveaxis(16 * rgb + noise, 2, 0)), 12)
    luma, *chroma = np.moveaxis(4 * rgb @ TO_YCBCR.T, 2, 0)
    halved = [512 + (plane[:, ::2] + plane[:, 1::2]) / 2 for plane in chroma]
    _write_pgx(folder / "yuv422.pgx", [luma, *halved], 10)


def time_cuda(programs: peers.Programs, peer: Path, folders: Path, scratch: Path) -> Iterator[Row]:
    _write_pictures(programs.htscope, folders / "uhd-lossless/000.j2c", scratch)
    for number, (name, picture, flags, peer_step) in enumerate(LAYOUTS):
        folder, step = scratch / f"layout-{number}", [LOSSY_STEP] * bool(peer_step)
        folder.mkdir()
        encode: Command = [programs.htscope, "encode", scratch / picture, "-o", folder / "000.j2c"]
        run([*encode, "--backend", "cpu", *flags, *(f"--qstep={each}" for each in step)])
        theirs = measure([peer, folder, IMAGES, *filter(None, [peer_step])])
        ours = measure([programs.workloads, folder, IMAGES, "cuda", "0", *step])
        yield from peers.against_nvjpeg2k(name, ours, theirs, TARGETS)
    for name, pixels in DELIVERIES.items():
        folder, env = folders / "uhd-lossy", {**DECODE_ONLY, "HTSCOPE_BENCH_PIXELS": pixels}
        theirs = measure([peer, folder, IMAGES], env=env)
        ours = measure([programs.workloads, folder, IMAGES, "cuda", "0"], env=env)
        yield from peers.against_nvjpeg2k(name, ours, theirs, TARGETS)
