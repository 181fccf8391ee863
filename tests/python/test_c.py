"""The C interface, as a program outside the checkout meets it, under AddressSanitizer."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import BACKENDS, COMMAND, RGB, ROOT, lines_of, needs_program

BUILT = Path(os.environ.get("HTSCOPE_C_LIBRARIES", COMMAND.parent))
FLAGS = "-g -Wall -Wextra -Werror -fsanitize=address -fno-omit-frame-pointer"

pytestmark = [
    pytest.mark.skipif(not (BUILT / "libhtscope_c.a").exists(), reason="the library is not built"),
    needs_program("pkg-config"),
]


def run(words, folder, status=0, **variables):
    words = shlex.split(words) if isinstance(words, str) else words
    env = {**os.environ, **variables}
    finished = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation, so nothing in it can name its place."""
    folder = tmp_path_factory.mktemp("c")
    run([ROOT / "bindings/c/install", folder / "first", BUILT], folder)
    return (folder / "first").rename(folder / "prefix")


def build(prefix, folder, compiler, source):
    shutil.copy(ROOT / source, folder)
    asked = run(
        "pkg-config --cflags --libs htscope", folder, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    name = Path(source).name
    run(f"{compiler} {FLAGS} {name} {asked.stdout} -Wl,-rpath,{prefix}/lib -o {name}.out", folder)
    return folder / f"{name}.out"


def check_examples(decode, round_trip, folder):
    finished = run([decode, RGB], folder, J2K_PROFILE_STAGES="1")
    (row,) = lines_of(finished.stderr)
    size, report = finished.stdout.splitlines()
    assert size == "256x256, 3 components of 8 bits" and row["path"] == "decode"
    assert json.loads(report)["total_us"] == int(row["total_us"]) > 0
    assert (
        "not a JPEG 2000 file"
        in run([decode, __file__], folder, 1, ASAN_OPTIONS="detect_leaks=0").stderr
    )

    trace = folder / "trace.json"
    finished = run([round_trip], folder, J2K_PROFILE_STAGES="1", J2K_CUDA_TRACE=str(trace))
    assert finished.stdout == "every sample came back\n"
    assert [row["path"] for row in lines_of(finished.stderr)] == ["encode_batch", "decode_batch"]
    assert json.loads(trace.read_text())["traceEvents"]


def test_the_header_declares_just_what_the_library_exports(prefix):
    exported = run("nm -D --defined-only -j lib/libhtscope.so", prefix).stdout.split()
    header = (prefix / "include/htscope.h").read_text()
    assert set(exported) == set(re.findall(r"^\w.*\b(htscope_\w+)\(", header, re.M))


def test_the_examples_build_through_pkg_config(prefix, tmp_path):
    decode = build(prefix, tmp_path, "cc -std=c99 -pedantic", "examples/c/decode.c")
    round_trip = build(prefix, tmp_path, "c++ -std=c++17 -pedantic", "examples/c/round_trip.cpp")
    check_examples(decode, round_trip, tmp_path)


@needs_program("cmake")
def test_the_examples_build_through_cmake_with_either_library(prefix, tmp_path):
    shutil.copytree(ROOT / "examples/c", tmp_path / "source")
    run(
        f"cmake -S source -B build -DCMAKE_PREFIX_PATH={prefix}",
        tmp_path,
        CFLAGS=FLAGS,
        CXXFLAGS=FLAGS,
    )
    run("cmake --build build", tmp_path)
    check_examples(tmp_path / "build/decode", tmp_path / "build/round_trip", tmp_path)
    assert "libhtscope" not in run("ldd build/round_trip", tmp_path).stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_right_calls_work_and_wrong_ones_get_a_status(prefix, tmp_path, backend):
    program = build(prefix, tmp_path, "cc -pthread", "tests/c/interface.c")
    # NVIDIA's driver maps memory where the sanitizer would keep a gap.
    options = {"ASAN_OPTIONS": "protect_shadow_gap=0"}
    finished = run([program, backend], tmp_path, J2K_PROFILE_STAGES="summary", **options)
    assert finished.stdout.endswith(" passed\n") and "panicked" not in finished.stderr
    assert lines_of(finished.stderr, "j2k_profile_summary")
