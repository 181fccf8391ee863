"""Plants causes of slowness, and looks for each as a new user would. It must be named first."""

import json
import os
import re
import shutil
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from .commands import ToolError
from .findings import LEAST_SHARE_OF_SAVING, Bench, Profile
from .timing import claim

FILES = 500
SLOW_SOURCE_DELAY_S = 0.05

LOADER = """
import glob, multiprocessing, time, htscope

def load(path):
    start = time.perf_counter()
    htscope.decode(path)
    end = start + 10 * (time.perf_counter() - start)
    while time.perf_counter() < end:
        pass

with multiprocessing.get_context("fork").Pool(2) as workers:
    workers.map(load, sorted(glob.glob("tiles/*"))[:200])
"""
SHARED_DECODER = """
import concurrent.futures, glob, htscope

decoder = htscope.Decoder(backend="cpu")
with concurrent.futures.ThreadPoolExecutor(4) as threads:
    list(threads.map(decoder.decode, sorted(glob.glob("tiles/*"))))
"""


def _first(bench: Bench, line: str, words: str) -> str:
    """Claim that the first piece of advice which `line` prints has these words."""
    advice = re.search(r"^1\. (.*)\n(.*)", bench.shell(line), re.MULTILINE)
    text = " ".join(advice.groups()) if advice else "nothing"
    return claim(words in text, f"{line}: {' '.join(text.split())}")


def _follow(bench: Bench, saved: str, time_of: Callable[[Profile], list[int]]) -> str:
    """Claim that the first finding's command saves most of what it states."""
    findings = json.loads((bench.folder / saved).read_text())["findings"]
    if not findings:
        return claim(False, "there is no measured remedy to follow")
    command, before, after = (findings[0][key] for key in ("command", "before_ns", "after_ns"))
    saving = before - statistics.median(time_of(bench.profile(f"{command} --no-findings", "after")))
    figures = f"saved {saving / 1e6:.3g} ms of {(before - after) / 1e6:.3g} stated"
    return claim(saving >= LEAST_SHARE_OF_SAVING * (before - after), f"{command}: {figures}")


def _same_picture(one: Path, other: Path) -> str:
    first, second = Image.open(one), Image.open(other)
    is_same = (
        np.array_equal(np.asarray(first), np.asarray(second))
        and first.info["icc_profile"] == second.info["icc_profile"]
    )
    return claim(is_same, f"{other.name} has the samples and the ICC profile of {one.name}")


def _pathological_file(bench: Bench) -> Iterator[str]:
    shutil.copytree(bench.folder / "tiles", bench.folder / "mixed", symlinks=True)
    (bench.folder / "mixed/250.j2c").unlink()
    bench.shell("htscope encode master.png -o mixed/250.jph --block 4x4")
    yield _first(bench, "htscope profile mixed --backend cpu --json slow.json", "mixed/250.jph")
    yield _follow(bench, "slow.json", lambda profile: profile["wall_ns"])
    recoded = [path.name for path in bench.folder.glob("recoded/*")]
    yield claim(recoded == ["250.jph"], f"the remedy wrote {recoded}")
    bench.shell("htscope decode recoded/250.jph -o recoded.png")
    yield _same_picture(bench.folder / "master.png", bench.folder / "recoded.png")
    yield _first(bench, "htscope record -- htscope decode mixed --backend cpu", "mixed/250.jph")


def _slow_output(bench: Bench) -> Iterator[str]:
    bench.shell("htscope encode master.png -o master.jph --quality 70; mkdir frames")
    for number in range(12):
        shutil.copy(bench.folder / "master.jph", bench.folder / f"frames/{number}.jph")
    yield _first(bench, "htscope record -- htscope decode frames -o out", "writing the output")
    yield _first(bench, "htscope profile frames -o out --json slow.json", "writing the output")
    yield _follow(bench, "slow.json", lambda profile: profile["job"]["wall_ns"])
    yield _same_picture(bench.folder / "out/0.png", bench.folder / "out/0.tif")


def _slow_source(bench: Bench) -> Iterator[str]:
    def serve(pipe: Path) -> None:
        with pipe.open("wb") as reader:
            time.sleep(SLOW_SOURCE_DELAY_S)
            reader.write((bench.folder / "tiles/000.j2c").read_bytes())

    for command in ("record -- htscope decode", "profile"):
        pipes = [bench.folder / f"{command[0]}-pipe-{number}" for number in range(16)]
        for pipe in pipes:
            os.mkfifo(pipe)
            threading.Thread(target=serve, args=[pipe], daemon=True).start()
        yield _first(bench, f"htscope {command} {command[0]}-pipe-*", "reading the input")


def _callers(bench: Bench) -> Iterator[str]:
    programs = [("loader", LOADER, "caller's own code"), ("shared", SHARED_DECODER, "queue")]
    for name, program, words in programs:
        (bench.folder / f"{name}.py").write_text(program)
        yield _first(
            bench, f"htscope record --html {name}.html -- {sys.executable} {name}.py", words
        )


def _too_many_threads(bench: Bench) -> Iterator[str]:
    one_core, work = (
        f"taskset -c {min(os.sched_getaffinity(0))}",
        "tiles --backend cpu --threads 16",
    )
    yield _first(bench, f"{one_core} htscope profile {work}", "crowded")
    yield _first(bench, f"htscope record -- {one_core} htscope decode {work}", "crowded")


def check(htscope: Path, workloads: Path, folder: Path) -> list[str]:
    """Return a claim for each way of looking. This Python must be able to import htscope."""
    bench, tiles = Bench(htscope.resolve(), folder), sorted(workloads.glob("slide-tiles/*"))
    (folder / "tiles").mkdir()
    for number in range(FILES):
        (folder / f"tiles/{number:03}.j2c").symlink_to(tiles[number % len(tiles)].resolve())
    (folder / "uhd.j2c").symlink_to(min(workloads.glob("uhd-lossless/*")).resolve())
    bench.shell("htscope decode uhd.j2c --region 0,0,1920,1080 -o master.png")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.open(folder / "master.png").save(folder / "master.png", icc_profile=profile)
    claims = []
    for case in (_pathological_file, _slow_output, _slow_source, _callers, _too_many_threads):
        try:
            for each in case(bench):
                claims.append(each)
        except ToolError as error:
            claims.append(claim(False, str(error)))
    return claims
