"""`decode_into` with arrays that have gaps, in host and in simulated device memory."""

import numpy as np
import pytest

import htscope
from simulator import CudaArray, upload
from support import assert_same, needs_simulator, noise

PLACES = [
    "cpu",
    pytest.param("cuda", marks=needs_simulator),
    pytest.param("device", marks=needs_simulator),
]
# The layout, the shape of a larger array, and the part of that to fill.
PARTS = [
    ("interleaved", (3, 20, 30), np.s_[:, 2:19, 3:28]),
    ("interleaved", (5, 20, 30, 3), np.s_[::2, 1::2, 4:25]),
    ("interleaved", (3, 20, 30, 3), np.s_[::2]),
    ("interleaved", (1, 20, 30, 3), np.s_[:, 7:8, 4:25]),
    ("planar", (2, 5, 20, 30), np.s_[:, 1:4, 3:, :29]),
    ("planar", (2, 5, 20, 30), np.s_[:, ::2]),
]


def prepare(place, layout, whole):
    """Return the array in that place, and a function that decodes into a part of it."""
    decoder = htscope.Decoder(layout=layout, backend="cpu" if place == "cpu" else "cuda")
    if place == "device":
        return upload(whole), lambda files, out: decoder.decode_into(files, CudaArray(out))
    return whole.copy(), decoder.decode_into


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize(("layout", "shape", "part"), PARTS)
@pytest.mark.parametrize("place", PLACES)
def test_a_part_is_filled_in_place_and_the_rest_is_left(
    place, layout, shape, part, dtype, monkeypatch
):
    monkeypatch.delattr(htscope.Decoder, "_fill_by_copying")
    expected = noise(shape, dtype)
    whole, fill = prepare(place, layout, expected)
    expected[part] = noise(expected[part].shape, dtype, seed=1)
    fill(htscope.encode_batch(expected[part], layout=layout, backend="cpu"), whole[part])
    assert_same(whole, expected)


@pytest.mark.parametrize("place", PLACES)
def test_an_image_of_another_shape_is_not_written_into_the_gaps(place):
    whole, fill = prepare(place, "interleaved", np.zeros((1, 20, 30), np.uint8))
    with pytest.raises(htscope.InputError, match=r"the image is \[5, 25\]"):
        fill([htscope.encode(noise((5, 25)), backend="cpu")], whole[:, :, :10])
    assert not whole[:, :, 10:].any()


@pytest.mark.parametrize(
    "view",
    [lambda it: it[:, ::-1], lambda it: it[:, :, ::2], lambda it: it.transpose(1, 0, 2)],
)
def test_a_host_array_may_have_any_strides(view):
    out = view(np.zeros((4, 6, 8), np.uint16))
    images = noise(out.shape, np.uint16)
    htscope.Decoder().decode_into(htscope.encode_batch(images), out)
    assert_same(out, images)
