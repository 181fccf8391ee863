"""`decode_iter`: order, reading ahead, failures, and what it holds on to."""

import gc
import io
import itertools
import os
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import htscope
from htscope import Request
from support import (
    BACKENDS,
    RGB,
    SMALL,
    TESTDATA,
    assert_same,
    bytes_read,
    counts_reads,
    needs_cuda,
    noise,
    run_alone,
)

IMAGES = [noise((9 + seed % 5, 12), seed=seed) for seed in range(150)]
FILES = htscope.encode_batch(IMAGES, backend="cpu", levels=1)


def assert_all_same(images, expected):
    for image, original in zip(images, expected, strict=True):
        assert_same(image, original)


@pytest.mark.parametrize("read_ahead", [1, 7, 256])
@pytest.mark.parametrize("backend", BACKENDS)
def test_images_come_in_order(backend, read_ahead):
    images = htscope.decode_iter(iter(FILES), backend=backend, read_ahead=read_ahead)
    assert_all_same(images, IMAGES)


@needs_cuda
def test_images_stay_on_the_device_and_outlive_their_decoder():
    images = list(htscope.Decoder().decode_iter(FILES[:20], to_device=True, read_ahead=8))
    assert_all_same([image.to_host() for image in images], IMAGES[:20])


def test_every_kind_of_source_and_the_decoders_options():
    def sources():
        with SMALL.open("rb") as file:
            yield file
        yield from (SMALL, str(SMALL), htscope.Source(SMALL), io.BytesIO(SMALL.read_bytes()))
        yield Request(SMALL, (3, 4, 20, 10), reduce=1)

    expected = [htscope.decode(source, layout="planar") for source in sources()]
    assert_all_same(htscope.decode_iter(sources(), layout="planar"), expected)
    assert list(htscope.decode_iter([])) == []


def test_a_generator_may_refill_its_buffer():
    files = [file.ljust(max(map(len, FILES)), b"\0") for file in FILES[:20]]
    buffer = bytearray(files[0])

    def refilled():
        for file in files:
            buffer[:] = file
            yield buffer

    assert_all_same(htscope.decode_iter(refilled()), IMAGES[:20])


def test_a_path_that_is_written_again_is_read_again(tmp_path):
    path = tmp_path / "latest.j2c"
    path.write_bytes(FILES[0])
    images = htscope.decode_iter(itertools.repeat(path), read_ahead=8)
    assert_same(next(images), IMAGES[0])
    (tmp_path / "next").write_bytes(FILES[1])
    (tmp_path / "next").replace(path)
    assert_same(next(itertools.islice(images, 8, None)), IMAGES[1])


@pytest.mark.parametrize("read_ahead", [1, 16])
def test_an_endless_source_is_read_ahead_but_no_further(read_ahead):
    taken = itertools.count()
    images = htscope.decode_iter(
        (FILES[next(taken) % 2] for _ in iter(int, 1)), read_ahead=read_ahead
    )
    assert_all_same(itertools.islice(images, 101), [IMAGES[number % 2] for number in range(101)])
    assert 100 + read_ahead // 2 < next(taken) <= 100 + read_ahead


def test_fewer_large_buffers_are_read_ahead():
    taken = []
    large = (taken.append(number) or FILES[0] + bytes(1 << 20) for number in range(100))
    assert_same(next(htscope.decode_iter(large, max_memory=16 << 20)), IMAGES[0])
    assert len(taken) == 4


@counts_reads
def test_few_large_files_are_read_for_a_slow_consumer(tmp_path):
    paths = [tmp_path / f"{number}.j2c" for number in range(24)]
    for path, file in zip(paths, FILES, strict=False):
        path.write_bytes(file + bytes(1 << 20))
    before, images = bytes_read(), htscope.decode_iter(paths, max_memory=4 << 20, backend="cpu")
    first = next(images)
    time.sleep(0.3)
    assert (bytes_read() - before) >> 20 <= 8
    assert_all_same([first, *images], IMAGES[:24])


@counts_reads
def test_files_are_read_while_the_consumer_is_away(tmp_path):
    paths = [tmp_path / f"{number}.j2c" for number in range(4)]
    size = sum(path.write_bytes(FILES[0] + bytes(4 << 20)) for path in paths)
    before, images = bytes_read(), htscope.decode_iter(paths, read_ahead=4, backend="cpu")
    next(images)
    deadline = time.monotonic() + 60
    while bytes_read() - before < size:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_failure_comes_in_its_turn():
    sources = [*FILES[:70], b"bad", TESTDATA / "absent", FILES[70]]
    images = htscope.decode_iter(sources)
    assert_all_same(itertools.islice(images, 70), IMAGES[:70])
    with pytest.raises(htscope.InputError, match="^image 70: "):
        next(images)
    assert list(images) == []
    *_, bad, absent, last = htscope.decode_iter(sources, return_exceptions=True, read_ahead=4)
    assert (type(bad), type(absent)) == (htscope.InputError, FileNotFoundError)
    assert_same(last, IMAGES[70])


@pytest.mark.parametrize(("last", "kind"), [(lambda: 1 / 0, ZeroDivisionError), (int, TypeError)])
def test_a_fault_of_the_iterable_comes_after_the_images_before_it(last, kind):
    sources = (FILES[number] if number < 3 else last() for number in range(5))
    images = htscope.decode_iter(sources, return_exceptions=True)
    assert_all_same(itertools.islice(images, 3), IMAGES[:3])
    with pytest.raises(kind):
        next(images)


def test_a_warning_comes_with_its_image():
    images = htscope.decode_iter([FILES[0], RGB.read_bytes()[:9000]], allow_partial=True)
    next(images)
    with pytest.warns(htscope.PartialImageWarning, match="^image 1: partial image"):
        next(images)


def test_mistakes_are_raised_by_the_call_itself():
    with pytest.raises(TypeError, match="into a list"):
        htscope.decode_iter(FILES[0])
    with pytest.raises(TypeError, match="not iterable"):
        htscope.decode_iter(3)
    with pytest.raises(htscope.InputError, match="read_ahead=0"):
        htscope.decode_iter(FILES, read_ahead=0)


def test_the_decoder_serves_other_calls_meanwhile():
    decoder = htscope.Decoder()
    pairs = zip(decoder.decode_iter(FILES), decoder.decode_iter(FILES, read_ahead=5), strict=True)
    for (first, second), file in zip(pairs, FILES, strict=True):
        assert_all_same([first, second], [decoder.decode(file)] * 2)


def test_the_profile_counts_every_image():
    images = htscope.decode_iter(FILES, backend="cpu")
    with htscope.profile() as collected:
        list(images)
    assert sum(report["image_count"] for report in collected.reports) == len(FILES)


class Content(np.ndarray):
    """A buffer that is used where it lies, and whose end can be seen."""


def contents(alive):
    for file in itertools.cycle(FILES):
        content = np.frombuffer(bytes(bytearray(file)), np.uint8).view(Content)
        alive[id(content)] = content
        yield content


def test_nothing_piles_up_over_many_files():
    inputs, outputs = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()
    blocks, images = [], htscope.decode_iter(contents(inputs), read_ahead=32, backend="cpu")
    for number, image in enumerate(itertools.islice(images, 6001)):
        outputs[number] = image
        assert len(inputs) <= 2 * 32 and len(outputs) == 1
        if number % 2000 == 0:
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[1] < 1000, "an object lost for each file would make 4,000"


def stop_early(how):
    def thread_count():
        return len(list(Path("/proc/self/task").iterdir()))

    decoder, inputs = htscope.Decoder(backend="cpu", threads=1), weakref.WeakValueDictionary()
    before = thread_count()
    for _ in range(20):
        images = decoder.decode_iter(contents(inputs))
        next(images)
        if how == "close":
            images.close()
        del images
    deadline = time.monotonic() + 60
    # The library may keep a few threads for the next stream.
    while inputs or thread_count() > before + 4:
        assert time.monotonic() < deadline, (len(inputs), thread_count())
        time.sleep(0.01)
        decoder.decode(FILES[0])


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts the threads in /proc")
@pytest.mark.parametrize("how", ["close", "drop"])
def test_stopping_early_ends_its_thread_and_frees_its_inputs(how, tmp_path):
    run_alone(tmp_path, stop_early, how)


def fork_and_exit_midway():
    global unfinished
    unfinished = htscope.decode_iter(itertools.cycle(FILES), read_ahead=1, backend="cpu")
    next(unfinished)
    if os.fork() == 0:
        with pytest.raises(RuntimeError, match="fork"):
            next(unfinished)
        assert_all_same(htscope.decode_iter(FILES, backend="cpu"), IMAGES)
        os._exit(0)
    assert os.wait()[1] == 0
    assert_same(next(unfinished), IMAGES[1])


def test_a_fork_and_an_exit_in_the_middle(tmp_path):
    run_alone(tmp_path, fork_and_exit_midway)
