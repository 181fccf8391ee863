import json

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import iter_pixels, pixel_array

import htscope
from instances import instance, write_series
from support import BACKENDS, CORPUS, assert_same, lines_of, needs_corpus, noise, run_script

MANIFEST = CORPUS / "manifest.json"
CASES = json.loads(MANIFEST.read_text())["cases"] if MANIFEST.exists() else []
# The largest error that each DICOM file may have.
PEAKS = {
    case["file"]: max(each.get("peak", 0) for each in case["components"])
    for case in CASES
    if "dicom" in case["tags"]
}


@pytest.fixture(autouse=True)
def _plugin():
    htscope.register_pydicom()


def theirs(given, **keywords):
    return pixel_array(given, decoding_plugin="pylibjpeg", **keywords)


def ours(given, **keywords):
    return pixel_array(given, decoding_plugin="htscope", **keywords)


@needs_corpus
@pytest.mark.parametrize("name", PEAKS or ["none"])
def test_the_corpus_comes_out_as_with_openjpeg(name):
    expected = theirs(CORPUS / name)
    with htscope.profile() as collected:
        actual = ours(CORPUS / name)
    frames = int(pydicom.dcmread(CORPUS / name).get("NumberOfFrames", 1))
    assert [report["image_count"] for report in collected.reports] == [1] * frames
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual.astype(int) - expected).max() <= PEAKS[name]
    volume = actual if frames > 1 else actual[None]
    assert_same(htscope.read_series(CORPUS / name), volume)
    assert_same(htscope.read_series(pydicom.dcmread(CORPUS / name)), volume)


ROWS = """
import sys, htscope, pydicom
htscope.register_pydicom()
pydicom.pixels.pixel_array(sys.argv[1], decoding_plugin=sys.argv[2])
"""


def test_the_plugin_prints_a_row_for_each_frame(tmp_path):
    path = tmp_path / "cine.dcm"
    instance(list(noise((4, 40, 40)))).save_as(path, enforce_file_format=True)
    for plugin, count in (("htscope", 4), ("pylibjpeg", 0)):
        stderr = run_script(tmp_path, ROWS, path, plugin, J2K_PROFILE_STAGES="1").stderr
        assert [row["path"] for row in lines_of(stderr)] == ["decode"] * count


@pytest.mark.parametrize(
    "syntax", uid.JPEG2000TransferSyntaxes[:2] + uid.JPEG2000TransferSyntaxes[4:]
)
def test_each_transfer_syntax(syntax):
    frames = noise((2, 33, 47, 3))
    made = instance(frames, syntax=syntax, code=htscope.encode, PhotometricInterpretation="YBR_RCT")
    assert_same(ours(made), frames)
    assert_same(ours(made, index=1), frames[1])
    assert_same(np.stack(list(iter_pixels(made, decoding_plugin="htscope"))), frames)
    made.decompress(decoding_plugin="htscope")
    assert made.PhotometricInterpretation == "RGB"
    assert_same(made.pixel_array, frames)


@pytest.mark.parametrize(
    ("frames", "bits", "elements"),
    [
        (noise((2, 40, 40), np.uint16, 13), 13, {"PixelRepresentation": 1}),
        (noise((2, 40, 40), np.int16, 13), 13, {"PixelRepresentation": 0}),
        (noise((2, 40, 40), np.int16), 16, {"PixelRepresentation": 0}),
        (noise((2, 40, 40), np.int8), 8, {"BitsAllocated": 16}),
        (noise((2, 40, 40), np.uint8, 1), 1, {"BitsAllocated": 1}),
        (noise((2, 40, 40, 3)), 8, {"PhotometricInterpretation": "YBR_FULL"}),
    ],
)
def test_headers_that_differ_from_their_codestream(frames, bits, elements):
    made = instance(frames, bits, **elements)
    assert_same(ours(made), theirs(made))
    assert_same(htscope.read_series(made), theirs(made))


def test_planar_configuration_does_not_scramble_the_colours():
    frame = noise((40, 40, 3))
    assert_same(ours(instance([frame], PlanarConfiguration=1)), frame)


def test_subsampled_components_are_repeated():
    planes = [noise((20, 31)), noise((20, 16), seed=1), noise((20, 16), seed=2)]
    coded = htscope.encode(planes, layout="components")
    made = instance([noise((20, 31, 3))], code=lambda _: coded)
    assert_same(ours(made), np.dstack([planes[0], *(it.repeat(2, 1)[:, :31] for it in planes[1:])]))


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        ({"Rows": 48, "Columns": 40}, "header says 1 of 40x48"),
        ({"BitsAllocated": 8, "BitsStored": 8}, "do not fit"),
    ],
)
def test_a_header_that_would_give_wrong_pixels(elements, words):
    made = instance([noise((40, 48), np.uint16)], **elements)
    with pytest.raises(RuntimeError, match=words):
        ours(made)
    with pytest.raises(htscope.InputError, match=f"dataset 0: .*{words}"):
        htscope.read_series(made)


def test_decode_warns_that_it_keeps_the_codestreams_sign(tmp_path):
    made = instance([noise((40, 40), np.uint16, 13)], 13, PixelRepresentation=1)
    made.save_as(tmp_path / "slice", enforce_file_format=True)
    with pytest.warns(UserWarning, match="sign"):
        assert htscope.decode(tmp_path / "slice").dtype == np.uint16


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_series_is_one_batch_in_the_order_of_its_positions(tmp_path, backend):
    volume = write_series(tmp_path)
    files = sorted(tmp_path.iterdir())
    for file in files:
        file.write_bytes(htscope.transcode(file))
    (tmp_path / "notes.txt").write_text("no image")
    with htscope.profile() as collected:
        assert_same(htscope.read_series(tmp_path, backend=backend), volume)
    (report,) = collected.reports
    assert (report["op"], report["image_count"]) == (f"{backend}_htj2k", 5)
    assert_same(htscope.read_series(map(pydicom.dcmread, files)), volume)
    assert_same(htscope.read_series(files, sort=False), np.stack([theirs(it) for it in files]))


def test_without_positions_the_instance_numbers_count():
    volume = noise((3, 40, 40))
    slices = [instance([volume[place]], InstanceNumber=9 + place) for place in (2, 0, 1)]
    assert_same(htscope.read_series(slices), volume)
    slices[0].RescaleSlope = 2
    with pytest.warns(UserWarning, match="Rescale"):
        htscope.read_series(slices)
    del slices[1].InstanceNumber
    with pytest.raises(htscope.InputError, match="dataset 1 has neither"):
        htscope.read_series(slices)


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        ({"Rows": 41}, "differ in their size or type"),
        ({"SeriesInstanceUID": "1.2.3"}, "differ in their series"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "not parallel"),
        ({}, "same position"),
    ],
)
def test_a_stray_slice_is_named(tmp_path, elements, words):
    write_series(tmp_path)
    stray = pydicom.dcmread(tmp_path / "slice2")
    stray.update(elements)
    stray.save_as(tmp_path / "stray")
    with pytest.raises(htscope.InputError, match=f"stray .*{words}"):
        htscope.read_series(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_a_cut_slice_fails_the_series(tmp_path):
    write_series(tmp_path)
    cut = (tmp_path / "slice2").rename(tmp_path / "cut.dcm")
    content = cut.read_bytes()
    for length in [0, *range(130, 700, 3), len(content) - 100]:
        cut.write_bytes(content[:length])
        with pytest.raises(htscope.InputError, match="cut.dcm"):
            htscope.read_series(tmp_path)


def test_a_slice_that_is_coded_unlike_the_first_is_converted(tmp_path):
    frames = [
        noise((40, 40), np.uint16, 12),
        noise((40, 40), np.uint8, 8),
        noise((40, 40), np.int16, 12),
    ]
    for number, (frame, bits) in enumerate(zip(frames, (12, 8, 12), strict=True)):
        made = instance([frame], bits, InstanceNumber=number, SeriesInstanceUID="1.2")
        made.update({"BitsAllocated": 16, "PixelRepresentation": 0})
        made.save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
    expected = np.stack([frames[0], frames[1], frames[2].view(np.uint16) & 0xFFF])
    assert_same(htscope.read_series(tmp_path), expected)


@pytest.mark.parametrize("padding", [0, 9_000, 200_000])
def test_a_long_header_and_nested_positions_do_not_change_the_order(tmp_path, padding):
    volume = write_series(tmp_path)
    for number, file in enumerate(sorted(tmp_path.iterdir())):
        dataset, nested = pydicom.dcmread(file), pydicom.Dataset()
        nested.ImagePositionPatient = [number] * 3
        dataset.RequestAttributesSequence = [nested]
        dataset["RequestAttributesSequence"].is_undefined_length = number % 2 == 1
        dataset.private_block(0x0009, "test", create=True).add_new(1, "OB", bytes(padding))
        dataset.save_as(file)
    assert_same(htscope.read_series(tmp_path), volume)


def test_a_gap_is_warned_of(tmp_path):
    volume = write_series(tmp_path)
    middle = next(it for it in tmp_path.iterdir() if np.array_equal(theirs(it), volume[2]))
    middle.write_bytes(b"")
    with pytest.warns(UserWarning, match="one may be missing after"):
        assert_same(htscope.read_series(tmp_path), volume[[0, 1, 3, 4]])


def test_an_empty_folder(tmp_path):
    with pytest.raises(htscope.InputError, match="no file"):
        htscope.read_series(tmp_path)


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 8), (np.uint16, 12)])
def test_ybr_ict_is_rgb_with_or_without_the_codestreams_transform(tmp_path, dtype, bits):
    colours = noise((3, 33, 47, 3), dtype, bits)
    matrix = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
    half = 1 << (bits - 1)
    coded = np.rint(colours @ np.transpose(matrix) + [0, half, half]).clip(0, 2 * half - 1)
    converted = instance(coded.astype(dtype), bits, PhotometricInterpretation="YBR_ICT")
    converted.save_as(tmp_path / "ict.dcm", enforce_file_format=True)
    transformed = instance(
        colours,
        bits,
        code=lambda frame: htscope.encode(frame, bit_depth=bits),
        PhotometricInterpretation="YBR_ICT",
    )
    for given in (converted, tmp_path / "ict.dcm", transformed):
        one_by_one = np.stack(list(iter_pixels(given, decoding_plugin="htscope")))
        for actual in (ours(given), one_by_one, htscope.read_series(given)):
            assert actual.dtype == dtype
            assert np.abs(actual.astype(int) - colours).max() <= 2


def test_colour_that_is_marked_signed_is_warned_of():
    colours = noise((1, 33, 47, 3))
    marked = instance(colours, PixelRepresentation=1)
    with pytest.warns(UserWarning, match="view the array as unsigned"):
        volume = htscope.read_series(marked)
    assert_same(volume.view(np.uint8), colours)


def enhanced(values, heights, shares_axes=True, **elements):
    """Each frame is flat, with one of the values."""

    def item(**own):
        made = pydicom.Dataset()
        made.update(own)
        return made

    axes = {"PlaneOrientationSequence": [item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])]}
    per_frame = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, height])],
            **({} if shares_axes else axes),
        )
        for height in heights
    ]
    return instance(
        [np.full((32, 32), value, np.uint8) for value in values],
        SharedFunctionalGroupsSequence=[item(**(axes if shares_axes else {}))],
        PerFrameFunctionalGroupsSequence=per_frame,
        **elements,
    )


def values_of(given, **keywords):
    return htscope.read_series(given, **keywords)[:, 0, 0].tolist()


@pytest.mark.parametrize("shares_axes", [True, False])
def test_an_enhanced_files_frames_go_by_their_positions(tmp_path, shares_axes):
    made = enhanced([100, 0, 150, 50], [4, 0, 6, 2], shares_axes)
    made.save_as(tmp_path / "enhanced.dcm", enforce_file_format=True)
    for given in (made, tmp_path / "enhanced.dcm", tmp_path):
        assert values_of(given) == [0, 50, 100, 150]
        assert values_of(given, sort=False) == [100, 0, 150, 50]


def test_frames_without_positions_of_their_own_keep_their_order():
    assert values_of(enhanced([3, 2, 1, 0], [2, 0, 2, 0])) == [3, 2, 1, 0]
    assert values_of(enhanced([3, 2, 1], [2, 0])) == [3, 2, 1]


def test_enhanced_files_share_a_stack_or_follow_each_other():
    assert values_of([enhanced([3, 1], [6, 2]), enhanced([0, 2], [0, 4])]) == [0, 1, 2, 3]
    phases = [enhanced([n + 1, n], [2, 0], InstanceNumber=n) for n in (2, 0)]
    assert values_of(phases) == [0, 1, 2, 3]
