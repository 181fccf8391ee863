"""Writes seeded damaged copies of test files, with intact ones between them."""

import random
from collections.abc import Sequence
from pathlib import Path

HEADER_BYTES = 220
DAMAGED_PER_INTACT = 10


def _mutated(original: bytes, generator: random.Random) -> bytes:
    data = bytearray(original)
    for _ in range(generator.randint(1, 3)):
        # Damage to the code-blocks is what reaches the kernels, so the headers get less of it.
        reach = min(len(data), HEADER_BYTES) if generator.random() < 0.25 else len(data)
        at = generator.randrange(reach)
        data[at] ^= generator.choice([1 << generator.randrange(8), generator.randint(1, 255)])
    if generator.random() < 0.1:
        del data[generator.randrange(1, len(data)) :]
    return bytes(data)


def write(folder: Path, seeds: Sequence[Path], count: int) -> list[str]:
    """Write `count` damaged files. Return the stems of the intact ones, which sort among them."""
    folder.mkdir(parents=True)
    generator = random.Random(0)
    intact = []
    for number in range(count):
        seed = seeds[number % len(seeds)]
        original = seed.read_bytes()
        (folder / f"{number:04}-damaged{seed.suffix}").write_bytes(_mutated(original, generator))
        if number % DAMAGED_PER_INTACT == 0:
            intact.append(f"{number:04}-intact")
            (folder / f"{intact[-1]}{seed.suffix}").write_bytes(original)
    return intact
