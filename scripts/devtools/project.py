"""Builds the project's programs with cargo."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .commands import ToolError

ROOT = Path(__file__).resolve().parents[2]


def _executables(*arguments: str) -> list[dict[str, Any]]:
    command = ["cargo", *arguments, "--message-format=json-render-diagnostics"]
    try:
        built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ToolError(f"cargo {' '.join(arguments)} failed: {error}") from error
    messages = [json.loads(line) for line in built.stdout.splitlines() if line.startswith("{")]
    return [message for message in messages if message.get("executable")]


def _named(name: str, *arguments: str) -> Path:
    built = _executables(*arguments)
    return next(Path(each["executable"]) for each in built if each["target"]["name"] == name)


def build_command_line() -> Path:
    return _named("htscope", "build", "--release", "--bin", "htscope")


def build_bench(name: str, *options: str) -> Path:
    return _named(name, "bench", "--bench", name, "--no-run", *options)


def build_timing_bench() -> Path:
    """With line tables, from which perf can tell inlined functions apart."""
    line_tables = 'profile.bench.package.htscope.debug="line-tables-only"'
    return build_bench("timing", "--features=internals", "--config", line_tables)


def build_tests() -> dict[str, Path]:
    """Return the library's and the integration tests' programs, by name."""
    return {
        each["target"]["name"]: Path(each["executable"])
        for each in _executables("test", "--no-run", "--lib", "--test", "*")
        if each["profile"]["test"]
    }


def build_testdata_maker() -> Path:
    return _named("make-testdata", "build", "--example", "make-testdata")
