"""What the tests share. Their oracle is OpenJPEG, through pylibjpeg-openjpeg."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TESTDATA = Path(os.environ.get("HTSCOPE_TESTDATA", ROOT / "testdata"))
CORPUS = Path(os.environ.get("HTSCOPE_CORPUS", ROOT.parent / "shared/corpus"))
RGB = TESTDATA / "rgb8-lossless.j2c"
SMALL = TESTDATA / "rgb8-tile64.j2c"
GREY = TESTDATA / "grey12-signed.j2c"

COMMAND = Path(os.environ.get("HTSCOPE_BIN", ROOT / "target/debug/htscope"))
# With it, the tests of whole jobs have their full sizes.
IS_WHOLE = "HTSCOPE_WHOLE_SWEEPS" in os.environ

SIMULATED = "HTSCOPE_CUDA_SIM" in os.environ
needs_cuda = pytest.mark.skipif(
    not (SIMULATED or "HTSCOPE_REQUIRE_CUDA" in os.environ),
    reason="needs scripts/with-cuda-sim, or a GPU and HTSCOPE_REQUIRE_CUDA",
)
needs_simulator = pytest.mark.skipif(not SIMULATED, reason="needs scripts/with-cuda-sim")
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"there is no corpus in {CORPUS}")
needs_command = pytest.mark.skipif(not COMMAND.exists(), reason=f"{COMMAND} has not been built")
needs_whole_sweep = pytest.mark.skipif(not IS_WHOLE, reason="needs HTSCOPE_WHOLE_SWEEPS")
IO_COUNTERS = Path("/proc/self/io")
counts_reads = pytest.mark.skipif(not IO_COUNTERS.exists(), reason=f"needs {IO_COUNTERS}")
BACKENDS = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def sample(cases, count):
    """As parameters, of which only the first `count` run unless the sweep is whole."""
    values = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [
        pytest.param(*each, marks=needs_whole_sweep if number >= count else ())
        for number, each in enumerate(values)
    ]


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


def command(*arguments, status=0, stdin=None, **variables):
    """Run `htscope`. Its output stays bytes, and its messages become text."""
    env = {**os.environ, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", **variables}
    words = [COMMAND, *map(str, arguments)]
    finished = subprocess.run(words, input=stdin, env=env, capture_output=True, timeout=3000)
    finished.stderr = finished.stderr.decode()
    assert finished.returncode in np.ravel(status), finished.stderr
    return finished


def peak_memory(*arguments):
    """Run `htscope`, and return the most bytes that it held."""
    finished = command(*arguments, "--backend", "cpu", J2K_PROFILE_STAGES="summary")
    assert "warning" not in finished.stderr
    return int(lines_of(finished.stderr, "j2k_profile_job")[0]["peak_rss_bytes"])


def smooth(shape, seed=0):
    """A colour picture in which no two places are alike, and neighbours differ little."""
    y, x = np.indices(shape[:2])[..., None]
    waves = np.sin(x / [31, 47, 59] + seed) + np.cos(y / [53, 37, 41] + x / 97)
    return (126 + 50 * waves).astype(np.uint8) + noise((*shape[:2], 1), bits=4, seed=seed)


def openjpeg_decode(file):
    import openjpeg

    return openjpeg.decode(file.read_bytes() if isinstance(file, Path) else file)


def noise(shape, dtype=np.uint8, bits=None, seed=0):
    bits = bits or 8 * np.dtype(dtype).itemsize
    lowest = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng(seed).integers(lowest, lowest + (1 << bits), shape).astype(dtype)


def bytes_read():
    """By this process so far, in all its threads."""
    return int(IO_COUNTERS.read_text().split()[1])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def run_script(folder, script, *arguments, **variables):
    """Run it in a process of its own, since the switches and CUDA's state belong to a process."""
    (folder / "script.py").write_text(script)
    command = [sys.executable, folder / "script.py", *arguments]
    # The script can import the tests' helpers.
    search_path = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path), **variables}
    finished = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr
    return finished


def run_alone(folder, function, *arguments, **variables):
    """Call a test module's function in a process of its own."""
    script = f"import {function.__module__} as tests\ntests.{function.__name__}(*{arguments!r})"
    return run_script(folder, script, **variables)


def lines_of(stderr, kind="j2k_profile"):
    lines = [line.split() for line in stderr.splitlines() if line.startswith(f"{kind} ")]
    return [dict(pair.split("=", 1) for pair in line[1:]) for line in lines]
