"""Ctrl-C ends any call. Each test has a process of its own, which sends itself the signal."""

import gc
import itertools
import os
import signal
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from pydicom.encaps import encapsulate

import htscope
from instances import instance
from simulator import CudaArray, call, clear_faults, counter, inject, upload
from support import TESTDATA, assert_same, needs_simulator, noise, run_alone

IMAGE = noise((64, 64))
FILE = htscope.encode(IMAGE, backend="cpu")
SLOW_FILE = (TESTDATA / "part1-rgb8.j2c").read_bytes()
ONE_CORE = {"backend": "cpu", "threads": 1}


def interrupt(work, clock, limit):
    """Send SIGINT during `work`, which must then end within `limit` seconds of `clock`."""
    sent = []

    def send():
        sent.append(clock())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, send).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    assert clock() - sent[0] < limit


def long_series(folder):
    dataset = instance([IMAGE], 8)
    dataset.PixelData, dataset.NumberOfFrames = encapsulate([SLOW_FILE] * 4000), 4000
    dataset.save_as(folder / "long.dcm", enforce_file_format=True)
    return folder / "long.dcm"


def slow_path(folder):
    """A name for which the system follows 30 links, of 2,000 steps each."""
    (folder / "0").write_bytes(FILE)
    for number in range(1, 31):
        (folder / str(number)).symlink_to("./" * 2000 + str(number - 1))
    return folder / "30"


def while_working(kind, folder):
    decoder, encoder = htscope.Decoder(**ONE_CORE), htscope.Encoder(**ONE_CORE)
    series = long_series(Path(folder)) if kind in ("transcode", "read_series") else None
    paths = [str(slow_path(Path(folder)))] * 50_000
    work = {
        "decode_batch": lambda: decoder.decode_batch([SLOW_FILE] * 4000, return_exceptions=True),
        "decode_iter": lambda: sum(1 for _ in decoder.decode_iter(itertools.repeat(SLOW_FILE))),
        "encode_batch": lambda: encoder.encode_batch([noise((1000, 1000))] * 2000),
        "transcode": lambda: htscope.transcode(series, **ONE_CORE),
        "read_series": lambda: htscope.read_series(series, **ONE_CORE),
        "reading": lambda: decoder.decode_batch(paths),
    }
    # Each would compute for far longer. The limit is on CPU time, which a busy host leaves alone.
    interrupt(work[kind], time.process_time, 1)
    assert_same(decoder.decode(encoder.encode(IMAGE)), IMAGE)


@pytest.mark.parametrize(
    "kind", ["decode_batch", "decode_iter", "encode_batch", "transcode", "read_series", "reading"]
)
def test_during_work_on_the_cpu(kind, tmp_path):
    run_alone(tmp_path, while_working, kind, str(tmp_path))


# The library gives up on a GPU after 30 seconds.
HUNG_LIMIT = 10


def while_the_gpu_hangs(kind):
    decoder, encoder = htscope.Decoder(backend="cuda"), htscope.Encoder(backend="cuda")
    decoder.decode(encoder.encode(IMAGE), to_device=True)
    work = {
        "decode": lambda: decoder.decode(FILE),
        "to_device": lambda: decoder.decode_batch([FILE] * 3, to_device=True),
        "decode_iter": lambda: next(decoder.decode_iter(itertools.repeat(FILE), read_ahead=4)),
        "encode": lambda: encoder.encode(IMAGE),
    }
    inject("hang")
    interrupt(work[kind], time.monotonic, HUNG_LIMIT)
    clear_faults()
    assert_same(decoder.decode(encoder.encode(IMAGE)), IMAGE)
    assert counter("freed_while_in_use") == 0


@needs_simulator
@pytest.mark.parametrize("kind", ["decode", "to_device", "decode_iter", "encode"])
def test_while_the_gpu_hangs(kind, tmp_path):
    run_alone(tmp_path, while_the_gpu_hangs, kind)


def while_a_copy_waits():
    image = htscope.decode(FILE, to_device=True)
    # With "hang", the simulator fails a call that would block.
    inject("delay:60000")
    interrupt(image.to_host, time.monotonic, HUNG_LIMIT)
    # The abandoned copy still has the image.
    interrupt(image.__dlpack__, time.monotonic, HUNG_LIMIT)


@needs_simulator
def test_while_a_copy_to_the_host_waits(tmp_path):
    run_alone(tmp_path, while_a_copy_waits)


def while_another_thread_has_the_decoder():
    decoder, results = htscope.Decoder(backend="cuda"), []
    decoder.decode(FILE)
    inject("hang")
    launches = counter("cuGraphLaunch")
    holder = threading.Thread(target=lambda: results.append(decoder.decode(FILE)))
    holder.start()
    while counter("cuGraphLaunch") == launches:
        time.sleep(0.01)
    interrupt(lambda: decoder.decode(FILE), time.monotonic, HUNG_LIMIT)
    clear_faults()
    holder.join()
    assert_same(results[0], IMAGE)


@needs_simulator
def test_while_waiting_for_a_turn_which_leaves_the_other_call_alone(tmp_path):
    run_alone(tmp_path, while_another_thread_has_the_decoder)


def with_an_array_in_use(kind):
    decoder, encoder = htscope.Decoder(backend="cuda"), htscope.Encoder(backend="cuda")

    def use(array):
        if kind == "out":
            decoder.decode_into([FILE], CudaArray(array[None]))
        else:
            encoder.encode(CudaArray(array))

    use(upload(IMAGE))
    arrays = [upload(IMAGE)]
    alive = weakref.ref(arrays[0])
    inject("hang")
    interrupt(lambda: use(arrays.pop()), time.monotonic, HUNG_LIMIT)
    gc.collect()
    # Any call into the module lets go of the objects that it is done with.
    htscope.info(FILE)
    assert alive() is not None
    clear_faults()
    call("cuCtxSynchronize")
    use(upload(IMAGE))
    assert alive() is None


@needs_simulator
@pytest.mark.parametrize("kind", ["out", "input"])
def test_an_array_lives_until_the_gpu_is_done_with_it(kind, tmp_path):
    run_alone(tmp_path, with_an_array_in_use, kind)


def with_a_handler_that_decodes():
    decoder, seen = htscope.Decoder(**ONE_CORE), []

    def handler(*_):
        seen.append(decoder.decode(FILE))
        raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(TimeoutError):
        decoder.decode_batch([SLOW_FILE] * 4000, return_exceptions=True)
    assert np.array_equal(seen, [IMAGE])


def test_a_handler_can_use_the_codec_that_it_interrupts_and_end_the_call(tmp_path):
    run_alone(tmp_path, with_a_handler_that_decodes)
