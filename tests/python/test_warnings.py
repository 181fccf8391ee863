import numpy as np
import pytest

import htscope
from support import assert_same, noise


def test_each_way_to_decode_tells_of_a_quirk():
    image = noise((40, 48))
    file = htscope.encode(image, container="codestream") * 2
    decoder = htscope.Decoder(backend="cpu")
    out = np.empty((1, 40, 48), np.uint8)
    for decode in (
        lambda: decoder.decode(file),
        lambda: decoder.decode_batch([file])[0],
        lambda: decoder.decode_into([file], out) or out[0],
        lambda: next(iter(decoder.decode_iter([file]))),
    ):
        with pytest.warns(UserWarning, match="further codestreams"):
            assert_same(decode(), image)


def test_lossy_coding_of_shallow_samples_names_the_depth_that_helps():
    scan = noise((64, 64), np.int16, bits=12)
    with pytest.warns(UserWarning, match="only 12 of their 16 bits.* give bit_depth=12"):
        coarse = htscope.encode(scan, quality=85)
    fine = htscope.encode(scan, quality=85, bit_depth=12)
    coarse_error, fine_error = (np.abs(htscope.decode(it) - scan).mean() for it in (coarse, fine))
    assert fine_error < coarse_error / 2
