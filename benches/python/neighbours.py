"""Runs htscope beside a PyTorch thread that synchronises or captures graphs. Neither may fail.

Usage: neighbours.py FOLDER
"""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

import htscope

RUNS = 10
SECONDS_PER_RUN = 3
# From one image, which runs as one CUDA graph, to enough images for many CUDA streams.
BATCH_SIZES = (1, 2, 7, 1, 30, 60, 300)
CASES = list(itertools.product(("decode", "encode"), ("off", "on"), ("synchronize", "capture")))


def neighbour(habit: str) -> Callable[[], None]:
    if habit == "synchronize":
        return lambda: torch.cuda.synchronize()
    stream, ones = torch.cuda.Stream(), torch.ones(1 << 20, device="cuda")

    def capture() -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            for _ in range(20):
                ones.add_(1)
            graph.capture_end()

    return capture


def use_codec(operation: str, files: list[bytes], pixels: list[np.ndarray]) -> int:
    """Create, use and drop the codecs while PyTorch's thread runs. Return the number of calls."""
    decoder = htscope.Decoder(backend="cuda")
    encoder = htscope.Encoder(backend="cuda")
    images = decoder.decode_batch(files, to_device=True)
    calls, end = 0, time.monotonic() + SECONDS_PER_RUN
    while time.monotonic() < end:
        size = BATCH_SIZES[calls % len(BATCH_SIZES)]
        chosen = [(calls + offset) % len(files) for offset in range(size)]
        if operation == "decode":
            decoder.decode_batch([files[number] for number in chosen], to_device=True)
            last = decoder.decode(files[chosen[-1]])
        else:
            coded = encoder.encode_batch(images[number] for number in chosen)
            last = htscope.decode(coded[-1], backend="cpu")
        if not np.array_equal(last, pixels[chosen[-1]]):
            raise ValueError(f"call {calls} gave wrong pixels")
        calls += 1
    return calls


def run_case(folder: str, operation: str, profiling: str, habit: str) -> None:
    """Run one case. An error in either htscope or PyTorch ends the process."""
    files = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    pixels = [np.asarray(image) for image in htscope.decode_batch(files, backend="cuda")]
    step, calls, steps = neighbour(habit), 0, 0
    step()
    profile = htscope.profile() if profiling == "on" else nullcontext()
    with profile, ThreadPoolExecutor(1) as pool:
        for _ in range(RUNS):
            user = pool.submit(use_codec, operation, files, pixels)
            while not user.done():
                step()
                steps += 1
                time.sleep(0.001)
            calls += user.result()
    print(f"{operation}, profiling {profiling}, {habit}: {calls} calls beside {steps} steps")


def main(folder: str) -> int:
    processes = [subprocess.Popen([sys.executable, __file__, folder, *case]) for case in CASES]
    clean = sum(process.wait() == 0 for process in processes)
    print(f"{clean} of {len(CASES)} cases have no error in {RUNS} runs")
    return 0 if clean == len(CASES) else 1


if __name__ == "__main__":
    if len(sys.argv) > 2:
        run_case(*sys.argv[1:])
    else:
        sys.exit(main(sys.argv[1]))
