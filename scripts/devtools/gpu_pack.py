"""Builds into a folder all that the GPU checks need, to be run on another machine."""

import argparse
import json
import lzma
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import corpus, fetch, gpu_deep, project
from .commands import ToolError, run, say
from .gpu_run import CONTENTS, PACKED_SUFFIX, PARTS, PARTS_WITH_PEERS, parse_parts
from .project import ROOT

RUN_SCRIPT = """\
#!/bin/sh
PYTHONPATH="$(dirname "$0")${PYTHONPATH:+:$PYTHONPATH}" exec python3 -B -P -m devtools.gpu_run "$@"
"""
# The files that nvImageCodec needs to code JPEG 2000 under Python 3.11 or later.
NVIMGCODEC_FILES = ("*.py", "lib*", "*.cpython-31[1-9]-*", "extensions/libnvjpeg2k_ext*")


class Pack:
    """A folder that remembers where its files came from, and so redoes only what changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stamps: dict[str, str] = {}
        self.old_stamps: dict[str, str] = {}
        if (folder / CONTENTS).exists():
            self.old_stamps = json.loads((folder / CONTENTS).read_text())["files"]
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ToolError(f"{folder} holds something else; name a new or empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        # The list of parts stays empty until finish(), so an interrupted pack refuses to run.
        self._write_contents([], self.old_stamps)

    def _write_contents(self, parts: list[str], stamps: dict[str, str]) -> None:
        (self.folder / CONTENTS).write_text(json.dumps({"parts": parts, "files": stamps}))

    def _add(self, source: Path, name: str, convert: Callable[[Path, Path], object]) -> None:
        status, target = source.stat(), self.folder / name
        stamp = f"{status.st_size} {status.st_mtime_ns}"
        if stamp != self.stamps.get(name, self.old_stamps.get(name)) or not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            convert(source, target)
        self.stamps[name] = stamp

    def add_file(self, source: Path, name: str) -> None:
        self._add(source, name, shutil.copyfile)

    def add_tree(self, source: Path, name: str, pattern: str = "*") -> None:
        for path in source.rglob(pattern):
            if path.is_file():
                self.add_file(path, f"{name}/{path.relative_to(source)}")

    def add_program(self, source: Path, name: str) -> None:
        def strip_and_compress(source: Path, target: Path) -> None:
            with tempfile.TemporaryDirectory() as scratch:
                stripped = Path(scratch, "stripped")
                run(["strip", "-o", stripped, source])
                _compress(stripped, target)

        self._add(source, name + PACKED_SUFFIX, strip_and_compress)

    def add_library(self, source: Path, name: str) -> None:
        self._add(source, name + PACKED_SUFFIX, _compress)

    def finish(self, parts: list[str]) -> None:
        for name in self.old_stamps.keys() - self.stamps.keys():
            (self.folder / name).unlink(missing_ok=True)
        (self.folder / "run").write_text(RUN_SCRIPT)
        (self.folder / "run").chmod(0o755)
        self._write_contents(parts, self.stamps)


def _compress(source: Path, target: Path) -> None:
    target.write_bytes(lzma.compress(source.read_bytes(), preset=1))


def _pack_tests(pack: Pack) -> None:
    for name, program in project.build_tests().items():
        pack.add_program(program, f"tests/{name}")


def _pack_corpus(pack: Pack, with_references: bool) -> None:
    source = corpus.location(ROOT)
    cases = corpus.cases_in(source)
    names = {"manifest.json", "check.py", "NOTICES.txt", *(case["file"] for case in cases)}
    if with_references:
        components = [component for case in cases for component in case["components"]]
        names |= {each["reference"] for each in components if "reference" in each}
    for name in names:
        pack.add_file(source / name, f"corpus/{name}")


def _pack_peers(pack: Pack) -> None:
    pack.add_program(project.build_bench("workloads"), "bin/workloads")
    pack.add_tree(ROOT / "benches/peers", "peers", "*_bench.*")
    nvjpeg2k, openjph, openjpeg = fetch.nvjpeg2k(), fetch.openjph(), fetch.openjpeg()
    pack.add_tree(nvjpeg2k / "include", "peers/include", "*.h")
    pack.add_library(nvjpeg2k / "lib/libnvjpeg2k.so.0", "peers/lib/libnvjpeg2k.so.0")
    pack.add_tree(openjph / "include/openjph", "peers/include/openjph")
    for library in (openjph / "lib").glob("libopenjph.so*"):
        pack.add_library(library, f"peers/lib/{library.name}")
    pack.add_tree(openjpeg / "include/openjpeg-2.5", "peers/include/openjpeg-2.5")
    pack.add_library(openjpeg / "lib/libopenjp2.so.7", "peers/lib/libopenjp2.so.7")
    packages = fetch.nvimgcodec()
    for pattern in NVIMGCODEC_FILES:
        for file in (packages / "nvidia/nvimgcodec").glob(pattern):
            pack.add_library(file, f"peers/packages/{file.relative_to(packages)}")


def _pack_encoder(pack: Pack, htscope: Path, seed: int) -> None:
    workloads = fetch.workloads(seed)
    pack.add_program(project.build_bench("rate"), "bin/rate")
    pack.add_tree(workloads, "workloads")
    pack.add_tree(fetch.encoder_references(htscope, workloads), "encoder-references")


def _pack_timing(pack: Pack, seed: int) -> None:
    pack.add_program(project.build_timing_bench(), "bin/timing")
    pack.add_tree(fetch.workloads(seed), "workloads")
    pack.add_tree(ROOT / "benches/timing", "timing", "*.cpp")


def _pack_wgpu(pack: Pack, seed: int) -> None:
    pack.add_program(project.build_bench("wgpu"), "bin/wgpu")
    pack.add_tree(fetch.workloads(seed), "workloads")
    pack.add_file(ROOT / "tests/support/vulkan_faults.c", "vulkan_faults.c")


def _pack_python(pack: Pack) -> None:
    for folder in ("python", "tests/python", "benches/python", "examples"):
        pack.add_tree(ROOT / folder, f"python-check/{folder}", "*.py")
    extension = project.build_extension("release")
    pack.add_program(extension, "python-check/python/htscope/_native.abi3.so")
    pack.add_program(project.build_bench("workloads"), "bin/workloads")


def _pack_deep(pack: Pack, seed: int) -> None:
    pack.add_program(project.build_tests()["test-encode"], "deep-tests")
    pack.add_file(fetch.workloads(seed) / "uhd-lossless/000.j2c", gpu_deep.FRAME)
    pack.add_program(project.build_c_library(), "c/libhtscope.so.1")
    for source in ("tests/c/interface.c", "bindings/c/include/htscope.h"):
        pack.add_file(ROOT / source, f"c/{Path(source).name}")
    openjph = fetch.openjph()
    for program in (openjph / "bin").glob("ojph_*"):
        pack.add_library(program, f"openjph/bin/{program.name}")
        for library in map(
            Path, re.findall(rf"=> ({re.escape(str(openjph))}\S+)", run(["ldd", program]))
        ):
            pack.add_library(library, f"openjph/lib/{library.name}")


def main() -> int:
    parser = argparse.ArgumentParser(description=f"{__doc__} DIR/run [PART...] runs them.")
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a new folder, or one made by this script")
    add("parts", metavar="PART", nargs="*", help=f"{', '.join(PARTS)} (default: all)")
    # One wheel of nvJPEG2000 now suits both toolkits, but scripts may still pass this.
    add("--cuda-major", help=argparse.SUPPRESS)
    add("--seed", type=int, default=0, help="of the workloads (default: 0)")
    arguments = parser.parse_intermixed_args()
    parts = parse_parts(parser, arguments.parts, PARTS)

    pack = Pack(arguments.folder)
    pack.add_tree(Path(__file__).parent, "devtools", "*.py")
    pack.add_file(Path(__file__).with_name("page.md"), "devtools/page.md")
    if {"corpus", "sanitizer", "wgpu"} & set(parts):
        _pack_corpus(pack, with_references="corpus" in parts or "wgpu" in parts)
    htscope = project.build_command_line()
    pack.add_program(htscope, "bin/htscope")
    pack.add_tree(ROOT / "testdata", "testdata")
    if "tests" in parts:
        _pack_tests(pack)
    if "encoder" in parts:
        _pack_encoder(pack, htscope, arguments.seed)
    if PARTS_WITH_PEERS & set(parts):
        _pack_peers(pack)
    if "peers" in parts or "scaling" in parts:
        pack.add_tree(fetch.workloads(arguments.seed), "workloads")
    if "part1" in parts:
        pack.add_tree(fetch.part1_workloads(arguments.seed), "part1-workloads")
    if "scaling" in parts:
        pack.add_program(project.build_bench("regions"), "bin/regions")
    if "timing" in parts:
        _pack_timing(pack, arguments.seed)
    if "wgpu" in parts:
        _pack_wgpu(pack, arguments.seed)
    if "findings" in parts or "compare" in parts:
        pack.add_tree(fetch.workloads(arguments.seed), "workloads")
    if {"python", "neighbours", "slides", "deep"} & set(parts):
        _pack_python(pack)
    if {"python", "neighbours"} & set(parts):
        for name in ("slide-tiles", "ct-series"):
            pack.add_tree(fetch.workloads(arguments.seed) / name, f"workloads/{name}")
    if "deep" in parts:
        _pack_deep(pack, arguments.seed)
    if "slides" in parts:
        pack.add_tree(fetch.slide_tiles(arguments.seed), "slide-tiles")
    pack.finish(parts)

    size = sum((pack.folder / name).stat().st_size for name in pack.stamps)
    say(f"packed {', '.join(parts)} in {size / 1e6:.1f} MB; on the GPU machine: {pack.folder}/run")
    return 0
