"""Feeds a training loop: worker processes only read files, and the GPU decodes them in batches.

Usage: python data_loader.py FILE...
"""

import importlib.util
import multiprocessing
import sys
from pathlib import Path

import htscope

BATCH_SIZE = 256


def read_batch(paths: list[str]) -> list[bytes]:
    return [Path(path).read_bytes() for path in paths]


def main(paths: list[str]) -> None:
    batches = [paths[first : first + BATCH_SIZE] for first in range(0, len(paths), BATCH_SIZE)]
    # The workers are made first, because CUDA does not survive a fork.
    with multiprocessing.Pool(2) as workers:
        decoder, has_gpu = htscope.Decoder(layout="planar"), bool(htscope.devices())
        for files in workers.imap(read_batch, batches):
            images = decoder.decode_batch(files, to_device=has_gpu)
            if importlib.util.find_spec("torch"):
                import torch

                images = [torch.from_dlpack(image) for image in images]
            print(f"{len(images)} images, the first a {type(images[0]).__name__} {images[0].shape}")


if __name__ == "__main__":
    main(sys.argv[1:])
