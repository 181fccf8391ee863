"""The part of the GPU check for floats and deep samples, and for the C interface."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from . import peers
from .commands import Command, Finished, ToolError, attempt, cuda_tool, run
from .gpu_parts import CLEAN_SUMMARY, TIME_LIMIT_S, Verdict

FRAME = "workloads/uhd-lossless/000.j2c"
IMAGES = "32"


def _time_floats(root: Path, peer: Path) -> list[peers.Row]:
    """The frames are a UHD picture in linear light, with noise below its eight bits."""
    htscope, picture = root / "bin/htscope", root / "frame.npy"
    run([htscope, "decode", "--backend", "cpu", root / FRAME, "-o", picture])
    levels = np.load(picture)
    light = ((levels + np.random.default_rng(0).random(levels.shape, np.float32)) / 256) ** 2.2
    rows: list[peers.Row] = []
    for name in ("float16", "float32"):
        (folder := root / name).mkdir()
        np.save(picture, light.astype(name))
        run([htscope, "encode", "--backend", "cpu", picture, "-o", folder / "000.j2c"])
        env = {**peers.DECODE_ONLY, "HTSCOPE_BENCH_SAMPLES": "floats"}
        theirs = peers.measure([peer, folder, IMAGES], env=env)
        ours = peers.measure([root / "bin/workloads", folder, IMAGES, "cuda", "0"], env=env)
        rows += peers.against_nvjpeg2k(f"UHD {name}", ours, theirs, (1, 1, 1, 1))
    return rows


def check(root: Path, peer: Path) -> Verdict:
    sanitizer, tree = cuda_tool("compute-sanitizer"), root / "python-check"
    if sanitizer is None:
        raise ToolError("compute-sanitizer is needed: put it on PATH, or set CUDA_HOME")
    rows = _time_floats(root, peer)
    env: dict[str, str | Path] = {
        "HTSCOPE_REQUIRE_CUDA": "1",
        "HTSCOPE_TESTDATA": root / "testdata",
        "HTSCOPE_BIN": root / "bin/htscope",
        "OPENJPH_PREFIX": root / "openjph",
        "PYTHONPATH": os.pathsep.join([str(tree / "python"), *sys.path]),
    }
    rust: Command = [root / "deep-tests", "deep::", "--skip", "wgpu"]
    pytest: Command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", "-rs"]
    sanitized: dict[str, Command] = {
        "memcheck": ["--tool", "memcheck", *rust],
        "racecheck": ["--tool", "racecheck", *rust, "--skip", "part_1"],
        "memcheck with OpenJPH and OpenEXR": [
            "--tool",
            "memcheck",
            *pytest,
            "tests/python/test_deep.py",
            "-k",
            "cuda",
        ],
    }
    commands: dict[str, Command] = {
        name: [sanitizer, "--error-exitcode", "9", *words] for name, words in sanitized.items()
    }
    commands["whole sweeps"] = ["env", "HTSCOPE_WHOLE_SWEEPS=1", *rust]
    program = root / "c/interface"
    run(
        [
            "cc",
            f"{program}.c",
            "-pthread",
            "-I",
            program.parent,
            program.with_name("libhtscope.so.1"),
            "-Wl,-rpath,$ORIGIN",
            "-o",
            program,
        ]
    )
    commands["C"] = [program, "cuda"]

    def is_clean(name: str, result: Finished) -> bool:
        has_summary = name not in sanitized or bool(CLEAN_SUMMARY.search(result.output))
        return result.status == 0 and " passed" in result.output and has_summary

    with ThreadPoolExecutor(len(commands)) as pool:
        finished = pool.map(
            lambda words: attempt(words, env, tree, TIME_LIMIT_S), commands.values()
        )
        results = dict(zip(commands, finished, strict=True))
    dirty = [name for name, result in results.items() if not is_clean(name, result)]
    tails = [
        f"{name}:\n{result.tail(30 if name in dirty else 4)}" for name, result in results.items()
    ]
    missed = sum(row.is_missed for row in rows)
    figures = f"{missed} speed targets are missed; not clean: {', '.join(dirty) or 'none'}"
    return Verdict(not missed and not dirty, figures, "\n".join([peers.table(rows), *tails]))
