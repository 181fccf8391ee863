#!/usr/bin/env python3
"""Write the workloads' pictures as Part 1 codestreams, with OpenJPEG.

Usage: make_part1_workloads.py WORKLOADS_DIR OUT_DIR
Needs opj_compress and opj_decompress on PATH. Each lossy file is given the same length as the
HT file of the same name.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

# For each lossy workload, the workload that has the best-quality copy of the same pictures.
LOSSY_FROM = {"uhd-lossy": "uhd-lossless", "slide-tiles": "slide-tiles"}


def write_part1(workloads: Path, twin: Path, target: Path, scratch: Path) -> None:
    name = twin.parent.name
    pixels, flags = scratch / "picture.ppm", ["-p", "RPCL"]
    if name == "ct-series":
        # Only raw samples let opj_compress be told their depth and sign.
        pixels, flags = scratch / "picture.rawl", [*flags, "-F", "512,512,1,16,s"]
    source = workloads / LOSSY_FROM.get(name, name) / twin.name
    subprocess.run(["opj_decompress", "-i", source, "-o", pixels], check=True, capture_output=True)
    if name in LOSSY_FROM:
        flags += ["-I", "-r", f"{pixels.stat().st_size / twin.stat().st_size:.3f}"]
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["opj_compress", "-i", pixels, "-o", target, *flags], check=True, capture_output=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for twin in sorted(args.workloads.glob("*/*.j2c")):
            target = args.out / f"part1-{twin.parent.name}" / twin.name
            write_part1(args.workloads, twin, target, Path(scratch))


if __name__ == "__main__":
    main()
