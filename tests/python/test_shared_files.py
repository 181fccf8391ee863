"""Requests that name one path or one buffer share one opened file."""

import tracemalloc

import pytest

import htscope
from htscope import Request
from support import RGB, assert_same, bytes_read, counts_reads

REGIONS = [(x, 3, 8, 8) for x in range(40)]
SIZE = RGB.stat().st_size
CALLS = [htscope.decode_batch, htscope.decode_iter]


def check_views(views):
    whole = htscope.decode(RGB, backend="cpu")
    for view, (x, y, width, height) in zip(views, REGIONS, strict=True):
        assert_same(view, whole[y : y + height, x : x + width])


@counts_reads
@pytest.mark.parametrize("call", CALLS)
def test_a_path_is_read_once(call):
    requests = [Request(str(RGB) if x % 2 else RGB, (x, *rest)) for x, *rest in REGIONS]
    list(call(requests[:1], backend="cpu"))
    before = bytes_read()
    views = list(call(requests, backend="cpu"))
    assert (bytes_read() - before) // SIZE == 1
    check_views(views)


@pytest.mark.parametrize("call", CALLS)
def test_a_writable_buffer_is_copied_once(call):
    content = bytearray(RGB.read_bytes())
    requests = [Request(memoryview(content), region) for region in REGIONS]
    tracemalloc.start()
    try:
        views = list(call(requests, backend="cpu"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak // SIZE == 1
    check_views(views)


@pytest.mark.parametrize("call", CALLS)
def test_each_request_of_a_bad_file_has_its_own_error(call, tmp_path):
    (tmp_path / "cut.j2c").write_bytes(RGB.read_bytes()[:30])
    names = ["cut.j2c", "cut.j2c", "absent.j2c", "absent.j2c"]
    requests = [Request(tmp_path / name, reduce=1) for name in names]
    errors = list(call(requests, return_exceptions=True))
    assert list(map(type, errors)) == [htscope.InputError] * 2 + [FileNotFoundError] * 2
    assert [str(error).count(name) for error, name in zip(errors, names, strict=True)] == [1] * 4
