"""Slides, judged by OpenSlide."""

import io
import json
import os
import pickle

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import htscope
from devtools import slides
from support import BACKENDS, COMMAND, RGB, assert_same, command, needs_command, needs_cuda, smooth

openslide = pytest.importorskip("openslide")

SIDE = 64
LEVELS = slides.pyramid(smooth((280, 360)), 3)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def part1(tile, **options):
    return imagecodecs.jpeg2k_encode(tile.copy(), codecformat="j2k", **options)


def as_ycbcr(tile):
    return part1(slides.as_ycbcr(tile), mct=False, level=45)


def subsampled(tile):
    y, cb, cr = slides.as_ycbcr(tile).transpose(2, 0, 1)
    planes = [y, cb[:, ::2], cr[:, ::2]]
    return htscope.encode(planes, layout="components", colour_transform=False, backend="cpu")


# Each with its writer, its coder, what it calls its colours, and how far it may be from OpenSlide.
KINDS = {
    "33005": (slides.write_svs, lambda tile: part1(tile, level=45), slides.APERIO_RGB, 1),
    "33003": (slides.write_svs, as_ycbcr, slides.APERIO_YCBCR, 1),
    "33003-422": (slides.write_svs, subsampled, slides.APERIO_YCBCR, 3),
    "dicom-rgb": (slides.write_dicom, lambda tile: part1(tile, mct=False), "RGB", 1),
    "dicom-ict": (slides.write_dicom, lambda tile: part1(tile, level=45, mct=True), "YBR_ICT", 1),
}


@pytest.fixture(scope="module", params=KINDS)
def written(request, tmp_path_factory):
    write, code, colours, tolerance = KINDS[request.param]
    place = tmp_path_factory.mktemp("slide") / "slide.svs"
    return write(place, LEVELS, SIDE, code, colours, PROFILE), tolerance


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    return slides.write_svs(tmp_path_factory.mktemp("slide") / "a.svs", LEVELS, SIDE, part1)


def random_patches(count):
    random = np.random.default_rng(0)
    for level in random.integers(len(LEVELS), size=count).tolist():
        height, width = LEVELS[level].shape[:2]
        x, y = random.integers([width, height]).tolist()
        yield (x, y, *(1 + random.integers([width - x, height - y])).tolist()), level


def by_openslide(path, region, level):
    with openslide.OpenSlide(path) as slide:
        patch = slide.read_region((region[0] << level, region[1] << level), level, region[2:])
    return np.asarray(patch)[..., :3].astype(int)


@pytest.mark.parametrize("backend", BACKENDS)
def test_patches_are_openslides(written, backend):
    (path, tolerance), (regions, levels) = written, zip(*random_patches(25), strict=True)
    slide = htscope.Slide(path)
    assert [(it.height, it.width, 3) for it in slide.levels] == [it.shape for it in LEVELS]
    assert [it.downsample for it in slide.levels] == [1, 2, 4]
    assert (slide.microns_per_pixel, slide.icc_profile) == ((0.25, 0.25), PROFILE)
    patches = slide.read_batch(regions, levels, backend=backend)
    for patch, region, level in zip(patches, regions, levels, strict=True):
        assert np.abs(patch - by_openslide(path, region, level)).max() <= tolerance


@needs_command
def test_the_command_reads_a_level_with_its_profile(written, tmp_path):
    path, tolerance = written
    found = json.loads(command("info", path, "--json").stdout)["slide"]
    assert [level["width"] for level in found["levels"]] == [360, 180, 90]
    command("decode", path, "--level", 1, "--region", "50,30,101,99", "-o", tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.info["icc_profile"] == PROFILE
        assert np.abs(picture - by_openslide(path, (50, 30, 101, 99), 1)).max() <= tolerance


@needs_command
def test_a_whole_level_is_written_in_bands(lossless, tmp_path):
    command("decode", lossless, "--level", 0, "--max-memory", "600K", "-o", tmp_path / "a.tif")
    assert_same(tifffile.imread(tmp_path / "a.tif"), LEVELS[0])


@needs_command
def test_a_slide_is_recorded_and_no_command_is_advised_that_refuses_it(lossless):
    assert "htscope record" in command("profile", lossless, status=1).stderr
    report = command("record", "--", COMMAND, "decode", lossless)
    said = report.stdout.decode() + report.stderr
    assert "Part 1 code-blocks" in said and "htscope profile" not in said


def test_a_dicom_slide_in_htj2k_with_the_colour_transform(tmp_path):
    """OpenSlide refuses these."""
    from pydicom.uid import HTJ2KLossless

    folder = tmp_path / "slide"
    slides.write_dicom(folder, LEVELS, SIDE, htscope.encode, "YBR_RCT", syntax=HTJ2KLossless)
    files = sorted(folder.iterdir())
    for given in (folder, files[0], files, [file.read_bytes() for file in files]):
        assert_same(htscope.Slide(given).read((0, 0, 180, 140), 1), LEVELS[1])


def test_a_dicom_slide_of_16_bits_is_budgeted_at_its_depth(tmp_path):
    deep, whole = LEVELS[0].astype(np.uint16) * 257, (0, 0, 360, 280)
    slide = htscope.Slide(slides.write_dicom(tmp_path / "slide", [deep], SIDE, part1, "YBR_RCT"))
    assert_same(slide.read(whole), deep)
    with pytest.raises(htscope.Error, match="max_memory"):
        slide.read(whole, max_memory=deep.nbytes - 1)


def test_ybr_ict_is_converted_even_if_the_codestream_does_not_say_so(tmp_path):
    """Slides that were converted from Aperio's YCbCr tiles are like this."""
    path = slides.write_dicom(tmp_path / "slide", LEVELS[2:], SIDE, subsampled, "YBR_ICT")
    svs = slides.write_svs(tmp_path / "a.svs", LEVELS[2:], SIDE, subsampled, slides.APERIO_YCBCR)
    region = 1, 1, 80, 60
    assert np.abs(htscope.Slide(path).read(region) - by_openslide(svs, region, 0)).max() <= 3


def test_a_shared_tile_is_decoded_once(lossless):
    regions = [(x, 3, 20, 20) for x in range(60)]
    with htscope.profile() as profile:
        patches = htscope.Slide(lossless).read_batch(np.array(regions), layout="planar")
    assert [report["image_count"] for report in profile.reports] == [2]
    assert profile.jobs[0]["path"] == "read_slide" and profile.jobs[0]["bytes_read"] > 0
    for patch, (x, *_) in zip(patches, regions, strict=True):
        assert_same(patch, LEVELS[0][3:23, x : x + 20].transpose(2, 0, 1))


def test_every_batch_of_a_call_is_in_the_profile(lossless):
    regions = [(x, y, 9, 9) for x in range(0, 360, SIDE) for y in range(0, 280, SIDE)]
    with htscope.profile() as profile:
        htscope.Slide(lossless).read_batch(regions, max_memory=600_000)
        htscope.Slide(lossless).read_batch([(999, 0, 9, 9)], return_exceptions=True)
    counts = [report["image_count"] for report in profile.reports]
    assert len(counts) > 1 and sum(counts) == len(regions)


@needs_cuda
def test_patches_go_to_the_device(lossless):
    (patch,) = htscope.Slide(lossless).read_batch([(50, 60, 30, 20)], to_device=True)
    assert_same(patch.to_host(), LEVELS[0][60:80, 50:80])


def test_a_bad_patch_or_tile_fails_alone(lossless):
    content = bytearray(lossless.read_bytes())
    with tifffile.TiffFile(lossless) as file:
        content[file.pages[0].dataoffsets[1]] = 0
    regions = [(0, 0, 9, 9), (60, 0, 9, 9), (355, 0, 9, 9), (0, 0, 9, 9)]
    results = htscope.Slide(content).read_batch(regions, [0, 0, 0, 3], return_exceptions=True)
    assert_same(results[0], LEVELS[0][:9, :9])
    assert [each.kind for each in results[1:]] == ["corrupt", "invalid_request", "invalid_request"]
    assert "tile 1 of level 0" in str(results[1]) and "lower level" in str(results[3])
    with pytest.raises(htscope.InputError, match="give a tiled TIFF"):
        htscope.Slide(RGB)
    with pytest.raises(FileNotFoundError):
        htscope.Slide("no such.svs")


def test_a_slide_is_pickled_and_notices_a_change(lossless, tmp_path):
    inside = io.BytesIO(b"other" + lossless.read_bytes())
    inside.seek(5)
    for given in (lossless, inside):
        slide = pickle.loads(pickle.dumps(htscope.Slide(given)))
        assert_same(slide.read((0, 0, 90, 70), 2), LEVELS[2])
    (path := tmp_path / "a.svs").write_bytes(lossless.read_bytes())
    slide = htscope.Slide(path)
    os.utime(path, (1, 1))
    with pytest.raises(OSError, match="changed"):
        slide.read((200, 200, 9, 9))


def test_dask_opens_slides(written):
    import htscope.dask

    path, slide = written[0], htscope.Slide(written[0])
    image = htscope.dask.read_image(path, chunks=100)
    assert_same(image.compute(scheduler="threads"), slide.read((0, 0, 360, 280)))
    image = htscope.dask.read_image(path, level=2)
    assert_same(image.compute(scheduler="threads"), slide.read((0, 0, 90, 70), 2))
