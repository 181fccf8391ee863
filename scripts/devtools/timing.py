"""Runs the timing bench, which checks the profile against CUPTI and the wall clock."""

import sysconfig
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .commands import Command, ToolError, attempt, cuda_tool, run

TIME_LIMIT_S = 120
# These lines of criterion's output are dropped, since the claims repeat their figures.
CRITERION_LINES = ("Benchmarking", "overhead/", "Found", "Warning", " ")


def _find_cupti() -> tuple[list[Path], Path]:
    """Return the folders of CUDA's and CUPTI's headers, and CUPTI's library."""
    compiler = cuda_tool("nvcc")
    toolkits = [compiler.resolve().parents[1]] if compiler else []
    wheels = Path(sysconfig.get_path("purelib"), "nvidia").glob("cu*")
    prefixes = [*toolkits, *(toolkit / "extras/CUPTI" for toolkit in toolkits), *wheels]
    for prefix in prefixes:
        libraries = sorted(prefix.glob("lib*/libcupti.so*"))
        if libraries and (prefix / "include/cupti.h").exists():
            return [each / "include" for each in (prefix, *toolkits)], libraries[0]
    raise ToolError("CUPTI is needed: set CUDA_HOME, or pip install nvidia-cuda-cupti")


def _build_probe(source: Path) -> tuple[Path, Path]:
    """Return the probe, and the CUPTI library that it uses."""
    includes, cupti = _find_cupti()
    probe = source.with_suffix(".so")
    flags = ["-O2", "-std=c++17", "-shared", "-fPIC", *(f"-I{folder}" for folder in includes)]
    run(["g++", *flags, source, cupti, f"-Wl,-rpath,{cupti.parent}", "-o", probe])
    return probe, cupti


def run_bench(command: Command, env: Mapping[str, str | Path] | None = None) -> list[str]:
    """Return the lines of one check. If it breaks off, that is a miss too."""
    finished = attempt(command, env, timeout=TIME_LIMIT_S)
    lines = finished.output.splitlines()
    lines = [line for line in lines if line and not line.startswith(CRITERION_LINES)]
    if finished.status != 0:
        lines.append(f"MISSES the {command[2]} check ended with status {finished.status}")
    return lines


def check(bench: Path, workloads: Path, probe_source: Path, backend: str | None) -> list[str]:
    """Return the figures, with a line that starts with HOLDS or MISSES for each claim."""
    lines = []
    if backend != "cpu":
        with ThreadPoolExecutor() as pool:
            building = pool.submit(_build_probe, probe_source)
            lines += run_bench([bench, workloads, "cuda"])
        probe, cupti = building.result()
        lines += run_bench([bench, workloads, "cupti", probe])
        lines += run_bench([bench, workloads, "nvtx", probe], {"NVTX_INJECTION64_PATH": cupti})
    if backend != "cuda":
        lines += run_bench([bench, workloads, "cpu"])
    return lines


def claim(holds: bool, figures: str) -> str:
    return f"{'HOLDS ' if holds else 'MISSES'} {figures}"


def tally(lines: list[str]) -> tuple[bool, str]:
    held, missed = (sum(line.startswith(word) for line in lines) for word in ("HOLDS", "MISSES"))
    return held > 0 and missed == 0, f"{held} of {held + missed} claims hold"
