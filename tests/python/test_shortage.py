"""A lack of memory is a MemoryError. `scripts/check-resources` tries every call and many caps."""

import pickle
import sys

import pytest

import htscope
from support import SMALL, run_script

SEVEN_GIGAPIXELS = """
import resource, struct
import numpy as np
import htscope

small = htscope.encode(np.full((8, 8), 128, np.uint8), backend="cpu")
claim = bytearray(small)
for field in (8, 12, 24, 28):
    struct.pack_into(">I", claim, field, 84_000)
# Each resolution now has more precincts, whose packets are as empty as the others.
claim[-2:-2] = bytes(100)
struct.pack_into(">I", claim, claim.index(b"\\xff\\x90") + 6, 0)
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
try:
    htscope.decode(claim, backend="cpu")
except MemoryError as error:
    print(error.kind, error)
print(htscope.decode(small, backend="cpu").max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_an_image_larger_than_the_address_space_can_be_caught(tmp_path):
    caught, went_on = run_script(tmp_path, SEVEN_GIGAPIXELS).stdout.splitlines()
    assert caught.startswith("limit the work needs another 70"), caught
    assert went_on == "128"


def test_the_budget_is_no_shortage():
    with pytest.raises(htscope.InputError) as refused:
        htscope.decode(SMALL, max_memory=1)
    assert not isinstance(refused.value, MemoryError)


def test_a_shortage_can_come_back_from_a_worker():
    error = htscope.OutOfMemoryError("too little")
    error.kind = "limit"
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, MemoryError) and isinstance(copy, ValueError)
    assert (str(copy), copy.kind) == ("too little", "limit")
