"""Runs the GPU checks that were packed into this folder."""

import argparse
import json
import lzma
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import gpu_deep, gpu_parts, peers
from .commands import ToolError, exit_with
from .gpu_parts import Verdict

PARTS = (
    "tests",
    "corpus",
    "sanitizer",
    "encoder",
    "peers",
    "part1",
    "scaling",
    "timing",
    "wgpu",
    "jobs",
    "findings",
    "compare",
    "python",
    "neighbours",
    "slides",
    "deep",
)
# Users' scripts may still name these parts as the first release did.
RELEASED_NAMES = {"encode": "encoder", "bench": "peers"}
PARTS_WITH_PEERS = {"peers", "part1", "scaling", "deep"}
CONTENTS = "contents.json"
PACKED_SUFFIX = ".packed"
# These time nothing, so they can share the machine.
UNTIMED_PARTS = {
    "tests": gpu_parts.check_tests,
    "corpus": gpu_parts.check_corpus,
    "sanitizer": gpu_parts.check_sanitizer,
}
LAST_PARTS = {
    "wgpu": gpu_parts.check_wgpu,
    "jobs": gpu_parts.check_jobs,
    "findings": gpu_parts.check_findings,
    "compare": gpu_parts.check_compare,
    "python": gpu_parts.check_python,
    "neighbours": gpu_parts.check_neighbours,
    "slides": gpu_parts.check_slides,
}


def parse_parts(
    parser: argparse.ArgumentParser, named: list[str], available: Sequence[str]
) -> list[str]:
    if not available:
        parser.error("this folder is incomplete; run scripts/gpu-check again")
    named = [RELEASED_NAMES.get(part, part) for part in named]
    if unknown := [part for part in named if part not in available]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(available)}")
    return [part for part in available if not named or part in named]


def _unpack(pack: Path, root: Path, name: str) -> None:
    target = root / name.removesuffix(PACKED_SUFFIX)
    target.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(PACKED_SUFFIX):
        target.write_bytes(lzma.decompress((pack / name).read_bytes()))
        target.chmod(0o755)
    else:
        shutil.copyfile(pack / name, target)


def _run_part(name: str, part: Callable[[], Verdict]) -> tuple[bool, str]:
    start = time.monotonic()
    try:
        verdict = part()
    except (ToolError, OSError) as error:
        verdict = Verdict(False, str(error))
    word = "PASS" if verdict.passed else "FAIL"
    line = f"{word} {name} ({time.monotonic() - start:.0f} s): {verdict.figures}"
    print("\n".join(filter(None, [f"== {name}", verdict.details, line])), flush=True)
    return verdict.passed, line


def main() -> int:
    pack = Path(__file__).resolve().parents[1]
    contents = json.loads((pack / CONTENTS).read_text())
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=", ".join(contents["parts"]))
    peers.add_arguments(parser)
    arguments = parser.parse_intermixed_args()
    parts = parse_parts(parser, arguments.parts, contents["parts"])

    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        root = Path(scratch)
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(_unpack, pack, root), contents["files"]))
        with ThreadPoolExecutor() as pool:
            built = (
                gpu_parts.start_building_peers(root, arguments, pool)
                if PARTS_WITH_PEERS & set(parts)
                else {}
            )
            running = [
                pool.submit(_run_part, name, partial(part, root))
                for name, part in UNTIMED_PARTS.items()
                if name in parts
            ]
        outcomes = [each.result() for each in running]
        if "encoder" in parts:
            outcomes.append(_run_part("encoder", partial(gpu_parts.check_encoder, root, arguments)))
        # These two parts run as one, because they fill the same table.
        if compared := [name for name in ("peers", "part1") if name in parts]:
            compare = partial(gpu_parts.check_peers, root, arguments, built, compared)
            outcomes.append(_run_part(" and ".join(compared), compare))
        if "scaling" in parts:
            outcomes.append(_run_part("scaling", partial(gpu_parts.check_scaling, root, built)))
        if "timing" in parts:
            outcomes.append(_run_part("timing", partial(gpu_parts.check_timing, root, arguments)))
        if "deep" in parts:
            outcomes.append(
                _run_part("deep", lambda: gpu_deep.check(root, built["nvjpeg2k"].result()))
            )
        for name, part in LAST_PARTS.items():
            if name in parts:
                outcomes.append(_run_part(name, partial(part, root)))
    if len(outcomes) > 1:
        print("\n".join(["== verdicts", *(line for _, line in outcomes)]))
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    exit_with(main)
