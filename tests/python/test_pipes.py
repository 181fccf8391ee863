"""The command between other programs."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image

import htscope
from support import (
    assert_same,
    command,
    needs_command,
    needs_program,
    noise,
    openjpeg_decode,
    smooth,
)

pytestmark = needs_command

FRAMES = [noise((33, 47, 3), seed=seed) for seed in range(3)]


def saved(frame, kind):
    Image.fromarray(frame).save(file := io.BytesIO(), kind)
    return file.getvalue()


def video(colours, samples, dtype=np.uint8, bits=8):
    header = f"YUV4MPEG2 W46 H34 F30000:1001 It A1:1 C{colours} XCOLORRANGE=LIMITED\n".encode()
    frames = (noise(int(46 * 34 * samples), dtype, bits, seed).tobytes() for seed in range(3))
    return header + b"".join(b"FRAME\n" + frame for frame in frames)


def test_a_picture_goes_through_standard_streams():
    coded = command("encode", "-", "-o", "-", stdin=saved(FRAMES[0], "png")).stdout
    assert_same(openjpeg_decode(coded), FRAMES[0])
    coded = command("transcode", "-", "-o", "-", stdin=coded).stdout
    assert b"47x33" in command("info", "-", stdin=coded).stdout
    for name in ("png", "tif", "ppm"):
        picture = command("decode", "-", "-o", "-", "--format", name, stdin=coded).stdout
        assert_same(np.asarray(Image.open(io.BytesIO(picture))), FRAMES[0])


@pytest.mark.parametrize("codec_format", [0, 1])
def test_concatenated_files_are_frames(codec_format, tmp_path):
    import openjpeg

    stream = b"".join(openjpeg.encode(frame, codec_format=codec_format) for frame in FRAMES)
    (path := tmp_path / "frames.j2k").write_bytes(stream)
    planar = b"".join(frame.transpose(2, 0, 1).tobytes() for frame in FRAMES)
    as_raw = "-o", "-", "--format", "raw"
    transcoded = command("transcode", "-", "-o", "-", stdin=stream).stdout
    assert command("decode", "-", *as_raw, stdin=transcoded).stdout == planar
    command("decode", path, "--sequence", "-o", tmp_path / "a.npy")
    for number, frame in enumerate(FRAMES):
        assert_same(np.load(tmp_path / f"a-{number:06}.npy"), frame)
    cut = command("decode", "-", *as_raw, stdin=stream[:-500], status=1)
    assert "frame 2" in cut.stderr and cut.stdout == planar[: 2 * FRAMES[0].size]
    alone = command("decode", path, *as_raw)
    assert "--sequence" in alone.stderr and alone.stdout == planar[: FRAMES[0].size]


def test_joined_jp2_files_are_transcoded_to_joined_jph_files(tmp_path):
    import openjpeg

    (path := tmp_path / "a.jp2").write_bytes(
        b"".join(openjpeg.encode(it, codec_format=1) for it in FRAMES)
    )
    command("transcode", path, "-o", tmp_path / "a.jph")
    command(
        "decode",
        "-",
        "-o",
        f"{tmp_path}/",
        "--format",
        "npy",
        stdin=(tmp_path / "a.jph").read_bytes(),
    )
    for number, frame in enumerate(FRAMES):
        assert_same(np.load(tmp_path / f"stdin-{number:06}.npy"), frame)


@pytest.mark.parametrize(
    "kind", [("422p10", 2, np.uint16, 10), ("420mpeg2", 1.5), ("444", 3), ("mono", 1)]
)
def test_a_video_comes_back_unchanged(kind):
    coded = command("encode", "-", "-o", "-", stdin=video(*kind)).stdout
    assert command("decode", "-", "-o", "-", "--format", "y4m", stdin=coded).stdout == video(*kind)


@pytest.mark.parametrize("kind", ["png", "ppm"])
def test_joined_pictures_are_frames(kind, tmp_path):
    deep = noise((40, 9), np.uint16, 16)
    frames = [*FRAMES, FRAMES[0][:2, :3], deep, FRAMES[1][..., 0] > 99, noise((300, 400, 3))]
    stream = b"".join(saved(frame, kind) for frame in frames)
    command("encode", "-", "-o", tmp_path / "a.jph", stdin=stream)
    for path, frame in zip(sorted(tmp_path.iterdir()), frames, strict=True):
        assert np.array_equal(htscope.decode(path), frame)
    cut = command(
        "encode", "-", "--sequence", "-o", tmp_path / "a.j2c", stdin=stream[:-99], status=1
    )
    assert "frame 6: the file is cut short" in cut.stderr and not (tmp_path / "a.j2c").exists()


def test_the_budget_is_for_one_of_the_joined_pictures():
    frame, flags = noise((100, 100, 3)), ("-o", "-", "--threads", 1, "--max-memory")
    stream = saved(frame, "ppm") * 200
    coded = command("encode", "-", *flags, "4M", stdin=stream).stdout
    assert command("decode", "-", "-o", "-", "--format", "ppm", stdin=coded).stdout == stream
    assert (
        "raise --max-memory" in command("encode", "-", *flags, "20K", stdin=stream, status=1).stderr
    )


def test_joined_tiff_files_are_refused():
    stream = b"".join(saved(frame, "tiff") for frame in FRAMES)
    assert "several TIFF files" in command("encode", "-", "-o", "-", stdin=stream, status=1).stderr
    assert_same(
        htscope.decode(command("encode", "-", "-o", "-", stdin=saved(FRAMES[0], "tiff")).stdout),
        FRAMES[0],
    )


@pytest.mark.parametrize("kind", ["png", "pgm", "pgx", "npy"])
def test_bytes_after_a_picture_get_a_notice(kind, tmp_path):
    command("decode", "-", "-o", tmp_path / f"a.{kind}", stdin=htscope.encode(FRAMES[0][..., 0]))
    (picture,) = (path.read_bytes() for path in tmp_path.iterdir())
    for rest, is_noticed in ((b"", False), (b"\0\r\n", False), (b"a trailer", True)):
        finished = command("encode", "-", "-o", "-", stdin=picture + rest)
        assert ("were left out" in finished.stderr) == is_noticed
        assert_same(htscope.decode(finished.stdout), FRAMES[0][..., 0])


def test_a_video_that_is_cut_short_is_an_error(tmp_path):
    output = "--sequence", "-o", tmp_path / "a.j2c"
    assert (
        "cut short" in command("encode", "-", *output, stdin=video("444", 3)[:-9], status=1).stderr
    )


def test_a_flag_keeps_one_wavelet():
    planes = [np.zeros((64, 64), np.uint8), smooth((64, 64))[..., 0]]
    stream = b"YUV4MPEG2 W64 H64 Cmono\n" + b"".join(b"FRAME\n" + it.tobytes() for it in planes)
    for flags, count in (([], 2), (["--irreversible"], 1)):
        coded = command("encode", "-", "-o", "-", "--bpp", 1, *flags, stdin=stream).stdout
        frames = [frame + b"\xff\xd9" for frame in coded.split(b"\xff\xd9")[:-1]]
        assert len(frames) == 2 and len({htscope.info(it)["wavelet"] for it in frames}) == count


@needs_program("ffmpeg")
def test_ten_bit_frames_go_from_ffmpeg_and_back():
    def ffmpeg(words, stdin=b""):
        return subprocess.check_output(["ffmpeg", "-v", "error", *words.split()], input=stdin)

    source = "-f lavfi -i testsrc2=size=642x362:rate=24,format=yuv422p10le,noise=alls=9 -frames 12"
    frames = ffmpeg(f"{source} -pix_fmt yuv422p10le -strict -1 -f yuv4mpegpipe -")
    coded = command("encode", "-", "-o", "-", stdin=frames).stdout
    decoded = command("decode", "-", "-o", "-", "--format", "y4m", stdin=coded).stdout
    expected = ffmpeg("-i - -f framemd5 -", frames)
    assert ffmpeg("-i - -f framemd5 -", decoded) == expected and expected.count(b"\n0,") == 12
