"""Threads, processes and signals."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import htscope
from support import RGB, SMALL, assert_same, needs_cuda, needs_simulator, noise, run_script


@pytest.mark.parametrize("direction", ["decode", "encode"])
def test_other_threads_run_during_a_call(direction):
    file, image = RGB.read_bytes(), htscope.decode(RGB)
    decoder, encoder = htscope.Decoder(threads=1), htscope.Encoder(threads=1)
    seen, started = [], threading.Event()

    def call():
        started.set()
        # With this switch interval, only a call that gives up the GIL lets the other thread in.
        for _ in range(200):
            if not seen:
                decoder.decode(file) if direction == "decode" else encoder.encode(image)
        seen.append("over")

    interval, thread = sys.getswitchinterval(), threading.Thread(target=call)
    decoder.decode(file), encoder.encode(image)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        started.wait()
        seen.append("meanwhile")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["meanwhile", "over"]


def test_threads_share_a_decoder_and_an_encoder():
    decoder, encoder = htscope.Decoder(), htscope.Encoder()
    images = [noise((50 + seed, 60, 3), seed=seed) for seed in range(40)]
    with htscope.profile() as collected, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: decoder.decode(encoder.encode(image)), images))
    for result, image in zip(results, images, strict=True):
        assert_same(result, image)
    sizes = [each["input_bytes"] for each in collected.reports if each["path"] == "encode"]
    assert sorted(sizes) == [image.size for image in images]


def test_a_buffer_may_change_once_the_call_has_it():
    content = bytearray(SMALL.read_bytes())

    class Meddler:
        def read(self):
            content[:] = b"changed"
            return SMALL.read_bytes()

    first, second = htscope.decode_batch([content, Meddler()])
    assert_same(first, second)


def test_codecs_are_pickled_as_their_options():
    codecs = htscope.Decoder(layout="planar"), htscope.Encoder(layout="planar", levels=1)
    decoder, encoder = pickle.loads(pickle.dumps(codecs))
    image = noise((3, 9, 8))
    assert_same(decoder.decode(encoder.encode(image)), image)
    assert repr(encoder) == "Encoder(layout='planar', levels=1)"


FORK_WHILE_BUSY = """
import multiprocessing, os, sys, threading, numpy, htscope

decoder, idle = htscope.Decoder(threads=3, backend="cpu"), htscope.Decoder(threads=3)
source = htscope.Source(sys.argv[1])
expected, busy = idle.decode(source), True

def keep_busy():
    while busy:
        decoder.decode_batch([source] * 4)

def child():
    global idle
    del idle
    assert numpy.array_equal(decoder.decode(source), expected)
    assert len(os.listdir("/proc/self/task")) == 3, "it has a pool of its own"

thread = threading.Thread(target=keep_busy)
thread.start()
try:
    for _ in range(20):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(20)
        process.kill()
        assert process.exitcode == 0
finally:
    busy = False
"""


def test_a_decoder_works_after_a_fork_in_the_middle_of_its_call(tmp_path):
    run_script(tmp_path, FORK_WHILE_BUSY, RGB)


CUDA_IN_WORKERS = """
import multiprocessing, sys, numpy, htscope

def work(decoder, file):
    try:
        image = decoder.decode(file, to_device=True).to_host()
        print(numpy.array_equal(image, htscope.decode(file, backend="cpu")))
    except htscope.CudaError as error:
        large = htscope.decode_batch([file] * 200)
        print(error, len(large))

def in_worker(method):
    process = multiprocessing.get_context(method).Process(target=work, args=(decoder, sys.argv[1]))
    process.start()
    process.join()

if __name__ == "__main__":
    decoder = htscope.Decoder()
    in_worker("fork")
    inherited = decoder.decode(sys.argv[1], to_device=True)
    in_worker("spawn")
    in_worker("fork")
    inherited.to_host()
"""


@needs_cuda
def test_cuda_works_in_workers_or_says_why_not(tmp_path):
    early, spawned, late = run_script(tmp_path, CUDA_IN_WORKERS, SMALL).stdout.splitlines()
    assert (early, spawned) == ("True", "True")
    assert "before this process was forked; start worker processes by spawning" in late
    assert late.endswith(" 200")


@needs_simulator
def test_a_driver_that_another_library_started_before_the_fork(tmp_path):
    script = "import htscope\ntry: htscope.Decoder(backend='cuda')\nexcept Exception as e: print(e)"
    assert "was forked" in run_script(tmp_path, script, HTSCOPE_SIM_FAULTS="cuInit:1:3").stdout


INTERRUPT = """
import os, signal, sys, threading, numpy, htscope
signal.signal(signal.SIGINT, signal.default_int_handler)
decoder = htscope.Decoder(backend="cpu")
expected = decoder.decode(sys.argv[1])
try:
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    while True:
        decoder.decode_batch(sys.argv[1:] * 16 + [b"bad"], return_exceptions=True)
except KeyboardInterrupt:
    print(numpy.array_equal(decoder.decode(sys.argv[1]), expected))
"""


def test_ctrl_c_leaves_the_decoder_usable(tmp_path):
    assert run_script(tmp_path, INTERRUPT, RGB).stdout == "True\n"
