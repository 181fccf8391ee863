"""Measures the encoder's sizes and errors against OpenJPH's, and its size targets."""

import json
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import peers
from .commands import Command, run

STEPS = {
    "uhd-lossless": peers.LOSSY_STEP,
    # These pixels were quantised with the usual step before, so that step would lose nothing.
    "uhd-lossy": "0.013",
    "slide-tiles": "0.013",
    # The slices use a small part of their 16 bits.
    "ct-series": "0.0003",
}
REFERENCES = "openjph.json"
PHOTOGRAPHS = "photographs"
PNM_HEADER = re.compile(rb"P[56]\n(?:#.*\n)?\d+ \d+\n(\d+)\n")

MOST_LOSSLESS_RATIO = 1.01
MOST_SIZE_DIFFERENCE = 0.02
MOST_PSNR_BELOW_OPENJPH = 0.05
MOST_PSNR_BELOW_PLAIN = 0.2
MOST_TIME_RATIO = 3


class Figures(NamedTuple):
    """The figures of a whole workload."""

    lossless_bytes: int
    lossy_bytes: int
    psnr: float


class Findings(NamedTuple):
    tables: str
    checks: int
    misses: list[str]


def _decode(htscope: Path, source: Path, target: Path) -> Path:
    run([htscope, "decode", "--backend", "cpu", source, "-o", target, "--format", "pnm"])
    return target


def _psnr(decoded: Path, originals: Path) -> float:
    def levels(path: Path) -> np.ndarray:
        file = path.read_bytes()
        header = PNM_HEADER.match(file)
        assert header, path
        maxval = int(header[1])
        samples = np.frombuffer(file, ">u2" if maxval > 255 else "u1", offset=header.end())
        return np.asarray(samples / maxval)

    errors = [np.mean((levels(decoded / it.name) - levels(it)) ** 2) for it in originals.iterdir()]
    error = float(np.mean(errors))
    return -10 * math.log10(error) if error else math.inf


def _figures(htscope: Path, scratch: Path) -> Figures:
    """Measure the folders `lossless` and `lossy` against `originals`."""
    lossless, lossy = (
        sum(file.stat().st_size for file in (scratch / name).iterdir())
        for name in ("lossless", "lossy")
    )
    decoded = _decode(htscope, scratch / "lossy", scratch / "decoded")
    return Figures(lossless, lossy, _psnr(decoded, scratch / "originals"))


def _scratch_with_originals(htscope: Path, workloads: Path) -> Iterator[tuple[str, Path]]:
    for name in STEPS:
        with tempfile.TemporaryDirectory() as scratch:
            _decode(htscope, workloads / name, Path(scratch, "originals"))
            yield name, Path(scratch)


def prepare(htscope: Path, openjph: Path, workloads: Path, env: dict[str, str], out: Path) -> None:
    """Write into `out` all that needs OpenJPH's programs or scikit-image."""
    references = {}
    for name, scratch in _scratch_with_originals(htscope, workloads):
        lossy = ["-reversible", "false", "-qstep", STEPS[name]]
        for kind, flags in (("lossless", ["-reversible", "true"]), ("lossy", lossy)):
            (scratch / kind).mkdir()
            for original in (scratch / "originals").iterdir():
                # OpenJPH takes the format from the file's extension.
                is_grey = original.read_bytes().startswith(b"P5")
                source = scratch / f"{kind}-{original.stem}.{'pgm' if is_grey else 'ppm'}"
                source.symlink_to(original)
                target = scratch / kind / f"{original.stem}.j2c"
                run([openjph / "bin/ojph_compress", "-i", source, "-o", target, *flags])
        references[name] = _figures(htscope, scratch)
    with tempfile.TemporaryDirectory() as arrays:
        run([sys.executable, Path(__file__).with_name("photographs.py"), arrays], env)
        run([htscope, "encode", "--backend", "cpu", arrays, "-o", out / PHOTOGRAPHS])
    (out / REFERENCES).write_text(json.dumps(references))


def against_openjph(htscope: Path, workloads: Path, prepared: Path, backend: str) -> Findings:
    references = json.loads((prepared / REFERENCES).read_text())
    cells = [["workload", "lossless size", "qstep", "size", "PSNR dB", "against OpenJPH dB"]]
    checks = {}
    for name, scratch in _scratch_with_originals(htscope, workloads):
        encode: Command = [htscope, "encode", "--backend", backend, "--format", "j2c"]
        for kind, flags in (("lossless", []), ("lossy", ["--qstep", STEPS[name]])):
            run([*encode, scratch / "originals", "-o", scratch / kind, *flags])
        ours, theirs = _figures(htscope, scratch), Figures(*references[name])
        lossless = ours.lossless_bytes / theirs.lossless_bytes
        lossy, gain = ours.lossy_bytes / theirs.lossy_bytes, ours.psnr - theirs.psnr
        sizes = [f"{lossless:.4f}x", STEPS[name], f"{lossy:.4f}x"]
        cells.append([name, *sizes, f"{ours.psnr:.3f}", f"{gain:+.3f}"])
        checks[f"{name}: lossless size"] = lossless <= MOST_LOSSLESS_RATIO
        checks[f"{name}: lossy size"] = abs(lossy - 1) <= MOST_SIZE_DIFFERENCE
        checks[f"{name}: PSNR"] = gain >= -MOST_PSNR_BELOW_OPENJPH
    misses = [check for check, is_met in checks.items() if not is_met]
    return Findings(peers.markdown(cells), len(checks), misses)


def size_targets(rate_bench: Path, prepared: Path, backend: str) -> Findings:
    """Tabulate each photograph's worst figures over its targets."""
    cells = [["photograph", "bpp", "under the target", "most dB lost", "time against plain"]]
    checks = {}
    for photograph in sorted((prepared / PHOTOGRAPHS).iterdir()):
        lines = peers.measure([rate_bench, photograph, backend], "bpp=")
        unders = [1 - float(line["bytes"]) / float(line["target_bytes"]) for line in lines]
        losses = [float(line["loss_db"]) for line in lines]
        times = [float(line["encode_us"]) / float(line["plain_us"]) for line in lines]
        for line, under, loss, time in zip(lines, unders, losses, times, strict=True):
            where = f"{photograph.stem} at {line['bpp']} bpp"
            checks[f"{where}: {under:.2%} under"] = 0 <= under <= MOST_SIZE_DIFFERENCE
            checks[f"{where}: {loss} dB lost"] = loss <= MOST_PSNR_BELOW_PLAIN
            checks[f"{where}: {time:.2f}x the time"] = time <= MOST_TIME_RATIO
        cells.append(
            [
                photograph.stem,
                f"{lines[0]['bpp']} to {lines[-1]['bpp']}",
                f"{min(unders):.2%} to {max(unders):.2%}",
                f"{max(losses):.3f}",
                f"{min(times):.2f}x to {max(times):.2f}x",
            ]
        )
    misses = [check for check, is_met in checks.items() if not is_met]
    return Findings(peers.markdown(cells), len(checks), misses)


def check(
    htscope: Path, rate_bench: Path, workloads: Path, prepared: Path, backend: str
) -> Findings:
    sizes = against_openjph(htscope, workloads, prepared, backend)
    targets = size_targets(rate_bench, prepared, backend)
    misses = sizes.misses + targets.misses
    text = [sizes.tables, "", targets.tables, *(f"missed: {miss}" for miss in misses)]
    return Findings("\n".join(text), sizes.checks + targets.checks, misses)


def summary(findings: Findings, backend: str) -> str:
    met = findings.checks - len(findings.misses)
    return f"{met} of {findings.checks} size, error and time targets are met on {backend}"
