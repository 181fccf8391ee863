"""What `read_series` gives beside stored values."""

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_modality_lut

import htscope
from devtools import archives
from instances import instance
from support import assert_same, needs_cuda, noise

VOLUME = noise((4, 41, 48), np.int16, bits=12)
AXES = np.array([[0, 1, 0], [0, 0, -1]])
# The gantry is tilted, so the slices do not move along their normal.
STEP = np.array([-2.5, 0, 0.5])
PLACES = [2, 0, 3, 1]


def write_slices(folder, uncompressed=()):
    for number, place in enumerate(PLACES):
        made = instance([VOLUME[place]], 12, PixelSpacing=[0.5, 0.75], SliceThickness=9)
        made.ImageOrientationPatient = AXES.ravel().tolist()
        made.ImagePositionPatient = ([5, 6, 7] + place * STEP).tolist()
        made.RescaleSlope, made.RescaleIntercept = 1 + place / 2, -1024
        if place in uncompressed:
            made.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
            made.add_new("PixelData", "OW", VOLUME[place].tobytes())
        archives.save(made, folder / f"slice{number}")
    return [folder / f"slice{PLACES.index(place)}" for place in range(4)]


@pytest.mark.parametrize("uncompressed", [(), (0, 2), range(4)])
def test_slices_are_placed_rescaled_and_reduced(uncompressed, tmp_path):
    paths = write_slices(tmp_path, uncompressed)
    volume, geometry = htscope.read_series(tmp_path, rescale=True, geometry=True)
    datasets = list(map(pydicom.dcmread, paths))
    assert_same(volume, np.float32([apply_modality_lut(it.pixel_array, it) for it in datasets]))
    assert geometry.spacing == (2.5, 0.5, 0.75) and geometry.order == [(it, 0) for it in paths]
    # PS3.3 C.7.6.2.1.1, for row 10 and column 20.
    point = datasets[3].ImagePositionPatient + 20 * 0.75 * AXES[0] + 10 * 0.5 * AXES[1]
    assert geometry.affine @ [3, 10, 20, 1] == pytest.approx([*point, 1])

    with pytest.warns(UserWarning, match="rescale=True"):
        halved, geometry = htscope.read_series(tmp_path, reduce=1, geometry=True)
    assert geometry.affine @ [3, 5, 10, 1] == pytest.approx([*point, 1])
    frames = [instance([each], 12).PixelData[20:] for each in VOLUME]
    assert_same(halved, np.array([htscope.decode(frame, reduce=1) for frame in frames]))


def test_what_is_not_stated_or_not_even_has_no_affine(tmp_path):
    paths = write_slices(tmp_path)
    with pytest.warns(UserWarning, match="spaced"):
        _, geometry = htscope.read_series(paths[:2] + paths[3:], rescale=True, geometry=True)
    assert (geometry.spacing, geometry.affine) == ((None, 0.5, 0.75), None)
    assert htscope.read_series(paths[0], geometry=True)[1].spacing == (9, 0.5, 0.75)
    _, geometry = htscope.read_series(made := instance(VOLUME[:2], 12), geometry=True)
    assert geometry == ((None, None, None), None, [(made, 0), (made, 1)])


def test_an_enhanced_file_has_its_values_in_functional_groups():
    def item(**elements):
        (made := Dataset()).update(elements)
        return [made]

    made = instance(VOLUME[PLACES], 12)
    made.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[2, 3]),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
    )
    made.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, 4 * place]),
            PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=place),
        )[0]
        for place in PLACES
    ]
    volume, geometry = htscope.read_series(made, rescale=True, geometry=True)
    assert_same(volume, np.float32(2 * VOLUME + np.arange(4)[:, None, None]))
    assert geometry.spacing == (4, 2, 3) and [it for _, it in geometry.order] == [1, 3, 0, 2]


def test_objects_without_pixels_are_left_out_but_a_cut_slice_is_not(tmp_path):
    paths = write_slices(tmp_path, [1])
    archives.save(archives.instance(archives.KINDS["report"], 1), tmp_path / "report")
    with pytest.warns(UserWarning, match="no pixels: .*report"):
        assert len(htscope.read_series(tmp_path, rescale=True)) == 4
    (tmp_path / "report").unlink()
    whole = paths[1].read_bytes()
    for length in (len(whole) - 9, whole.index(b"\xe0\x7f\x10\x00"), 400):
        paths[1].write_bytes(whole[:length])
        with pytest.raises(htscope.InputError, match=paths[1].name):
            htscope.read_series(tmp_path, rescale=True)


@needs_cuda
@pytest.mark.filterwarnings("ignore:the slices differ")
@pytest.mark.parametrize("uncompressed", [(), (1,)])
@pytest.mark.parametrize("wishes", [{}, {"reduce": 1}, {"rescale": True}])
def test_a_volume_goes_to_the_device(uncompressed, wishes, tmp_path):
    write_slices(tmp_path, uncompressed)
    volume = htscope.read_series(tmp_path, to_device=True, **wishes)
    expected = htscope.read_series(tmp_path, backend="cpu", **wishes)
    assert_same(volume.to_host(), expected)
    assert_same(np.from_dlpack(volume, device="cpu"), expected)
