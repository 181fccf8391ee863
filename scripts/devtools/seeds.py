"""Usage: python3 -m devtools.seeds FOLDER

Writes small files of the kinds that testdata/ lacks, for the fuzzer to start from.
"""

import io
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from . import archives, project, slides


def main(folder: Path) -> None:
    picture = np.indices((20, 24, 3)).sum(axis=0).astype(np.uint8)
    levels = slides.pyramid(picture, 2)

    def code(tile: slides.Picture) -> bytes:
        return bytes(imagecodecs.jpeg2k_encode(tile.copy(), codecformat="j2k"))

    slides.write_svs(folder / "rgb.svs", levels, 16, code, icc_profile=bytes(132))
    slides.write_svs(folder / "big.svs", levels, 16, code, slides.APERIO_YCBCR, bigtiff=True)
    slides.write_dicom(folder / "slide", levels, 16, code, "YBR_ICT", bytes(132))
    for name, kind in archives.KINDS.items():
        size = (32, 32) if kind.syntax.is_compressed else (5, 6)
        archives.save(archives.instance(kind, len(name), size), folder / f"{name}.dcm")

    for name in ("420jpeg", "422p10", "mono"):
        header = f"YUV4MPEG2 W4 H2 F25:1 Ip C{name} XCOLORRANGE=FULL\n".encode()
        (folder / f"{name}.y4m").write_bytes(header + (b"FRAME\n" + bytes(12)) * 2)
    boxed = (project.ROOT / "testdata/rgb8-boxed.jph").read_bytes()
    (folder / "frames").write_bytes(code(picture) * 2 + bytes(2) + boxed)
    (folder / "content-range").write_text("bytes 0-99/1000")

    place = [
        (33550, "d", 3, (30, 30, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2)),
        (700, "B", 4, b"<x/>"),
    ]
    for compression in (None, "zlib", "lzw", "zstd", "packbits"):
        path = folder / f"{compression}.tif"
        tifffile.imwrite(path, picture, compression=compression, tile=(16, 16), extratags=place)
    exif = Image.Exif()
    exif[274], exif.get_ifd(34665)[36867] = 6, "2020:01:02 03:04:05"
    for extension in ("png", "tiff", "ppm", "jp2"):
        Image.fromarray(picture).save(
            folder / f"described.{extension}", exif=exif.tobytes(), dpi=(300, 300)
        )
    frames = [(folder / f"described.{name}").read_bytes() for name in ("png", "ppm", "tiff")]
    (folder / "joined-pictures").write_bytes(b"".join(frames))
    deep = picture.astype(np.uint32) * 0x05F0_1234
    for name, samples in {"32": deep, "signed": deep[..., 0].view(np.int32)}.items():
        (folder / f"deep-{name}.j2c").write_bytes(
            imagecodecs.htj2k_encode(samples, reversible=True)
        )
    # NLT of type 3, ahead of COD, makes the signed samples floats.
    signed, cod = (folder / "deep-signed.j2c").read_bytes(), b"\xff\x52"
    nlt = b"\xff\x76\0\x06\xff\xff\x9f\x03"
    (folder / "floats.j2c").write_bytes(signed.replace(cod, nlt + cod, 1))
    for dtype in ("uint32", "float16", "float32"):
        tifffile.imwrite(
            folder / f"{dtype}.tif",
            picture.astype(dtype),
            photometric="rgb",
            compression="zlib",
            predictor=True,
        )
        np.save(folder / f"{dtype}.npy", picture.astype(dtype))
    array = io.BytesIO()
    np.save(array, picture)
    (folder / "array.npy").write_bytes(array.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
