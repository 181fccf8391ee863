"""Seeded TIFFs from libtiff and tifffile, and what the encode command must make of them."""

import io
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from .commands import attempt

Array = np.ndarray[Any, Any]
COMPRESSIONS = {"none": 1, "lzw": 5, "deflate": 8, "packbits": 32773, "zstd": 50000}
GROUP_4, JPEG = 4, 7


class Case(NamedTuple):
    seed: int
    writer: str
    height: int
    width: int
    channels: int
    bits: int
    signed: bool
    content: str
    compression: str
    predictor: bool
    planar: bool
    byte_order: str
    bigtiff: bool
    tile: tuple[int, int] | None
    rows_per_strip: int


def cases(seed: int, count: int) -> list[Case]:
    generator = random.Random(seed)
    return [_with_rare_compression(_case(generator), generator) for _ in range(count)]


def _with_rare_compression(case: Case, generator: random.Random) -> Case:
    """Sometimes change to a compression that suits only some kinds of sample."""
    plain = case._replace(signed=False, predictor=False)
    match generator.randrange(30):
        case 0:
            return plain._replace(
                writer="tifffile", compression="lossless JPEG", bits=8, planar=case.channels > 1
            )
        case 1:
            return plain._replace(
                writer="libtiff", compression="Group 4", bits=1, channels=1, planar=False
            )
    return case


def _case(generator: random.Random) -> Case:
    choice, randint = generator.choice, generator.randint
    bits = choice([8, 16, randint(1, 7), randint(9, 15)])
    is_whole_bytes = bits in (8, 16)
    compression = choice([*COMPRESSIONS, "lzw"])
    channels, longest = choice([1, 1, 2, 3, 4, 5]), choice([20, 70, 300])
    height = randint(1, longest)
    tile = (16 * randint(1, 16), 16 * randint(1, 16))
    # libtiff's binding would mistake any other number of channels for pages.
    suits_libtiff = is_whole_bytes and channels in (1, 3, 4)
    return Case(
        seed=generator.getrandbits(32),
        writer=choice(["libtiff", "libtiff", "tifffile"]) if suits_libtiff else "tifffile",
        height=height,
        width=randint(1, longest),
        channels=channels,
        bits=bits,
        signed=bits > 1 and choice([False, False, True]),
        content=choice(["noise", "ramp", "runs"]),
        compression=compression,
        predictor=is_whole_bytes and compression not in ("none", "packbits") and choice([0, 1]) > 0,
        planar=channels > 1 and choice([False, True]),
        byte_order=choice("<>"),
        bigtiff=choice([False, False, True]),
        tile=choice([None, tile]),
        rows_per_strip=randint(1, height),
    )


def _samples(case: Case) -> Array:
    """Shaped (height, width, channels). Each kind of content compresses differently."""
    shape, generator = (case.height, case.width, case.channels), np.random.default_rng(case.seed)
    levels = generator.integers(0, 1 << case.bits, shape)
    if case.content == "ramp":
        y, x, channel = np.indices(shape)
        levels = (x * 257 + y * 131 + channel * 4099 >> 16 - case.bits) % (1 << case.bits)
    elif case.content == "runs":
        levels *= generator.random(shape) < 0.01
    kind = f"{'i' if case.signed else 'u'}{(case.bits + 7) // 8}"
    return (levels - (case.signed << case.bits - 1)).astype(kind)


def _packed_chunks(case: Case, samples: Array) -> Iterator[bytes]:
    """The strips or tiles of a depth that neither writer packs and compresses by itself."""
    compress = tifffile.TIFF.COMPRESSORS[COMPRESSIONS[case.compression]]
    rows, columns = case.tile or (case.rows_per_strip, case.width)
    if case.tile:
        samples = np.pad(samples, [(0, -case.height % rows), (0, -case.width % columns), (0, 0)])
    for plane in np.split(samples, case.channels if case.planar else 1, axis=2):
        for top in range(0, case.height, rows):
            for left in range(0, case.width, columns):
                chunk = plane[top : top + rows, left : left + columns]
                digits = np.unpackbits(chunk.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
                packed = np.packbits(digits[:, -case.bits :].reshape(len(chunk), -1), axis=1)
                yield bytes(compress(packed))


def _file(case: Case, samples: Array) -> bytes:
    stored = np.moveaxis(samples, 2, 0) if case.planar else samples
    stored = np.ascontiguousarray(stored[..., 0] if case.channels == 1 else stored)
    options: dict[str, Any] = {
        "photometric": "rgb" if case.channels in (3, 4) else "minisblack",
        "planarconfig": None if case.channels == 1 else "separate" if case.planar else "contig",
        "compression": COMPRESSIONS.get(case.compression),
        "predictor": case.predictor,
        "byteorder": case.byte_order,
        "bigtiff": case.bigtiff,
        "tile": case.tile,
        "rowsperstrip": None if case.tile else case.rows_per_strip,
    }
    if case.compression == "Group 4":
        stored, options["compression"] = stored.astype(bool), GROUP_4
    if case.writer == "libtiff":
        # It swaps the bytes of its argument in place.
        return bytes(imagecodecs.tiff_encode(stored.copy(), **options))
    file = io.BytesIO()
    if case.compression == "lossless JPEG":
        options |= {"compression": JPEG, "compressionargs": {"lossless": True}}
    if case.bits in (8, 16):
        tifffile.imwrite(file, stored, **options)
        return file.getvalue()
    # tifffile stores finished chunks only under a compression, so the true tags are set afterwards.
    chunks, options["compression"] = _packed_chunks(case, samples), COMPRESSIONS["deflate"]
    tifffile.imwrite(file, chunks, shape=stored.shape, dtype=stored.dtype, **options)
    depths = (case.bits,) * case.channels
    return _retagged(file, BitsPerSample=depths, Compression=COMPRESSIONS[case.compression])


def _retagged(file: io.BytesIO, **values: object) -> bytes:
    file.seek(0)
    with tifffile.TiffFile(file) as opened:
        for name, value in values.items():
            opened.pages.first.tags[name].overwrite(value)
    return file.getvalue()


def check_samples(htscope: Path, all_cases: list[Case], scratch: Path) -> list[str]:
    """Return a line for each case whose samples do not come back."""
    tiffs, coded, arrays = (scratch / name for name in ("tiffs", "coded", "arrays"))
    tiffs.mkdir()
    expected = [_samples(case) for case in all_cases]
    for number, case in enumerate(all_cases):
        (tiffs / f"{number}.tif").write_bytes(_file(case, expected[number]))
    common = ["--backend", "cpu"]
    said = attempt([htscope, "encode", tiffs, "-o", coded, "--levels", "1", *common]).output
    said += attempt([htscope, "decode", coded, "-o", arrays, "--format", "npy", *common]).output
    failures = []
    for number, case in enumerate(all_cases):
        path = arrays / f"{number}.npy"
        if not path.exists():
            lines = [line for line in said.splitlines() if f"/{number}." in line]
            failures.append(f"{case}: {lines or said[-300:]}")
        elif not np.array_equal(np.atleast_3d(np.load(path)), expected[number]):
            failures.append(f"{case}: other samples")
    return failures


def _unread_files() -> Iterator[tuple[str, bytes]]:
    """Valid files that the command does not read, each with words that its error must have."""

    def written(samples: Array, **options: object) -> io.BytesIO:
        file = io.BytesIO()
        tifffile.imwrite(file, samples, **options)
        return file

    rgb = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    grey = rgb[..., 0].copy()
    methods = {"LZMA": "lzma", "WebP": "webp", "LERC": "lerc", "PNG": "png", "JPEG XL": "jpegxl"}
    for words, method in {**methods, "JPEG 2000": "jpeg2000", "JPEG XR": "jpegxr"}.items():
        yield words, written(rgb, compression=method).getvalue()
    yield "17000x8", written(np.zeros((8, 17000), np.uint8), compression="jpeg").getvalue()
    yield "12-bit", written(grey.astype(np.uint16), compression="jpeg").getvalue()
    differenced = written(grey, compression="zlib", predictor=True)
    yield "predictor 34892", _retagged(differenced, Predictor=34892)
    yield "stack", written(np.stack([grey] * 5), volumetric=True, tile=(1, 16, 16)).getvalue()
    yield "64-bit floats", written(grey / 2, compression="zlib", predictor=True).getvalue()
    yield "complex", written(grey.astype(np.complex64)).getvalue()
    yield "camera", written(grey, photometric="cfa").getvalue()
    yield "differ in depth", _retagged(written(rgb), BitsPerSample=(5, 6, 5))
    masked = io.BytesIO()
    with tifffile.TiffWriter(masked) as writer:
        writer.write(grey)
        writer.write(grey > 9, photometric="mask", subfiletype=4)
    yield "mask", masked.getvalue()


def check_refusals(htscope: Path, scratch: Path) -> list[str]:
    """Return a line for each unread file that is not named for what it is."""
    failures, path = [], scratch / "unread.tif"
    for words, file in _unread_files():
        path.write_bytes(file)
        status, said = attempt([htscope, "encode", path, "-o", scratch / "unread.jph"])
        if status != 1 or "not supported: " not in said or words not in said:
            failures.append(f"no refusal with '{words}': status {status}, {said.strip()}")
    return failures
