"""Installs the last commit in an empty folder outside the checkout, then does a profiled decode."""

import argparse
import hashlib
import os
import re
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from . import corpus, fetch
from .commands import Command, ToolError, attempt, run, say
from .project import ROOT

# The ways of installing share only their builds of the dependencies.
BUILDS = ROOT / "target/install-check"
ENVIRONMENT = {"CARGO_TARGET_DIR": str(BUILDS), "PYTHONPATH": ""}
SAMPLE = ROOT / "testdata/rgb8-lossless.j2c"
DECODE_IN_PYTHON = """
import htscope, importlib.resources, sys
assert importlib.resources.files(htscope).joinpath("py.typed").is_file()
assert htscope.decode(sys.argv[1]).shape == (256, 256, 3)
"""
WRITE_ZARR = """
import htscope.zarr, numpy, sys, zarr
samples = numpy.arange(4096, dtype="float32").reshape(64, 64)
zarr.create_array(sys.argv[1], data=samples, serializer=htscope.zarr.Htj2k(), compressors=None)
"""
# Only the package's entry point can lead Zarr to the codec here.
READ_ZARR = "import sys, zarr; assert zarr.open_array(sys.argv[1])[63, 63] == 4095"


def _clone(folder: Path) -> Path:
    """Return a copy of the last commit, whose own code will have to be compiled afresh."""
    source = folder / "source"
    run(["git", "clone", "--quiet", ROOT, source])
    manifest = source / "Cargo.toml"
    packages = ["-p", "htscope", "-p", "htscope-c", "-p", "htscope-python"]
    run(["cargo", "clean", "--release", *packages, "--manifest-path", manifest], ENVIRONMENT)
    return source


def _require_no_corpus_file(package: Path) -> str:
    if zipfile.is_zipfile(package):
        with zipfile.ZipFile(package) as wheel:
            members = {name: wheel.read(name) for name in wheel.namelist()}
    else:
        with tarfile.open(package) as archive:
            files = {each.name: archive.extractfile(each) for each in archive if each.isfile()}
            members = {name: file.read() for name, file in files.items() if file}
    figures = f"{package.name}, {package.stat().st_size / 1e6:.1f} MB in {len(members)} files"
    theirs = [path for path in corpus.location(ROOT).rglob("*") if path.is_file()]
    if not theirs:
        return f"{figures}, not compared with a corpus, as there is none"
    digests = {hashlib.sha256(path.read_bytes()).digest() for path in theirs}
    for name, content in members.items():
        if content and hashlib.sha256(content).digest() in digests:
            raise ToolError(f"{package.name} holds a file of the corpus: {name}")
    return f"{figures}, none from the corpus"


def _profiled_decode(folder: Path, command: Command) -> str:
    """Run a command that decodes the file named after it, with nothing of the checkout near."""
    empty = folder / "empty"
    empty.mkdir()
    shutil.copy(SAMPLE, empty)
    finished = attempt([*command, SAMPLE.name], {**ENVIRONMENT, "J2K_PROFILE_STAGES": "1"}, empty)
    rows = re.findall(r"^j2k_profile .* path=decode .* (total_us=[1-9]\d*)", finished.output, re.M)
    if finished.status != 0 or len(rows) != 1:
        raise ToolError(f"no profiled decode, and status {finished.status}:\n{finished.tail()}")
    return f"decoded with {rows[0]}"


def _new_python(folder: Path) -> Path:
    run([sys.executable, "-m", "venv", folder])
    return folder / "bin/python"


def _pip_install(folder: Path, what: str | Path) -> str:
    python = _new_python(folder / "user")
    run([python, "-m", "pip", "install", what], ENVIRONMENT)
    shutil.rmtree(folder / "source", ignore_errors=True)
    return _profiled_decode(folder, [python, "-c", DECODE_IN_PYTHON])


def _python_package(folder: Path, kind: str, pattern: str) -> str:
    source, python = _clone(folder), _new_python(folder / "builder")
    run([python, "-m", "pip", "install", "build"], ENVIRONMENT)
    run([python, "-m", "build", f"--{kind}", "--outdir", folder / "dist", source], ENVIRONMENT)
    shutil.rmtree(source)
    package = next((folder / "dist").glob(pattern), None)
    if package is None:
        raise ToolError(f"the build made no {pattern}")
    return f"{_require_no_corpus_file(package)}; {_pip_install(folder, package)}"


def _manylinux_wheel(folder: Path) -> str:
    """Build the wheel for glibc 2.28, then install and run it with that very glibc."""
    source, builder = _clone(folder), _new_python(folder / "builder")
    run([builder, "-m", "pip", "install", "maturin[zig]"], ENVIRONMENT)
    env = {**ENVIRONMENT, "PATH": f"{builder.parent}{os.pathsep}{os.environ['PATH']}"}
    flags: Command = ["--release", "--zig", "--compatibility", "manylinux_2_28", "--out", folder]
    built = attempt([builder, "-m", "maturin", "build", *flags], env, source)
    wheel = next(folder.glob("htscope-*manylinux_2_28_*.whl"), None)
    if built.status != 0 or wheel is None:
        raise ToolError(f"the build made no manylinux_2_28 wheel:\n{built.tail()}")
    shutil.rmtree(source)
    python, user = fetch.python_on_old_glibc(), folder / "user"
    glibc = run([*python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"]).strip()
    if glibc != "glibc 2.28":
        raise ToolError(f"the old Python runs on {glibc}")
    run([*python, "-m", "pip", "install", "--target", user, f"{wheel}[zarr]"], ENVIRONMENT)
    python = ["env", f"PYTHONPATH={user}", *python]
    for script in (WRITE_ZARR, READ_ZARR):
        run([*python, "-c", script, folder / "array.zarr"])
    decoded = _profiled_decode(folder, [*python, "-c", DECODE_IN_PYTHON])
    return f"{_require_no_corpus_file(wheel)}; on {glibc}, Zarr found the codec; {decoded}"


def _c_library(folder: Path) -> str:
    source, prefix, program = _clone(folder), folder / "user", folder / "decode"
    run([source / "bindings/c/install", prefix], ENVIRONMENT)
    example = shutil.copy(source / "examples/c/decode.c", folder)
    shutil.rmtree(source)
    ask = ["pkg-config", "--cflags", "--libs", "htscope"]
    flags = run(ask, {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}).split()
    run(["cc", example, *flags, f"-Wl,-rpath,{prefix}/lib", "-o", program])
    return _profiled_decode(folder, [program])


def _cargo_install(folder: Path, *what: str | Path) -> str:
    run(["cargo", "install", "--root", folder / "user", *what], ENVIRONMENT)
    shutil.rmtree(folder / "source")
    return _profiled_decode(folder, [folder / "user/bin/htscope", "decode"])


def _cargo_package(folder: Path) -> str:
    source, packed = _clone(folder), folder / "packed"
    manifest = source / "Cargo.toml"
    run(["cargo", "package", "--no-verify", "--manifest-path", manifest, "--target-dir", packed])
    package = next(packed.glob("package/htscope-*.crate"))
    run(["tar", "-xf", package, "-C", folder])
    installed = _cargo_install(folder, "--path", folder / package.stem)
    return f"{_require_no_corpus_file(package)}; {installed}"


# Each gets an empty folder, and returns its figures or raises.
WAYS: dict[str, Callable[[Path], str]] = {
    "cargo-package": _cargo_package,
    "cargo-path": lambda folder: _cargo_install(folder, "--path", _clone(folder)),
    "cargo-git": lambda folder: _cargo_install(folder, "--git", _clone(folder).as_uri(), "htscope"),
    "pip-wheel": lambda folder: _python_package(folder, "wheel", "htscope-*-abi3-*.whl"),
    "pip-sdist": lambda folder: _python_package(folder, "sdist", "htscope-*.tar.gz"),
    "pip-path": lambda folder: _pip_install(folder, _clone(folder)),
    "pip-git": lambda folder: _pip_install(folder, f"git+{_clone(folder).as_uri()}"),
    "pip-manylinux": _manylinux_wheel,
    "c-library": _c_library,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", metavar="WAY", nargs="*", help=f"{', '.join(WAYS)} (default: all)")
    ways = parser.parse_args().ways or list(WAYS)
    if unknown := [way for way in ways if way not in WAYS]:
        parser.error(f"there is no way {unknown[0]}; choose from {', '.join(WAYS)}")
    if run(["git", "-C", ROOT, "status", "--porcelain"]):
        say("what is not committed is not checked")
    failures = 0
    for way in ways:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f"htscope-{way}-") as folder:
            try:
                word, figures = "PASS", WAYS[way](Path(folder))
            except ToolError as error:
                word, figures, failures = "FAIL", str(error), failures + 1
        print(f"{word} {way} ({time.monotonic() - start:.0f} s): {figures}", flush=True)
    return 1 if failures else 0
