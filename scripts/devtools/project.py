"""Builds the project's programs with cargo."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .commands import ToolError

ROOT = Path(__file__).resolve().parents[2]


def _messages(*arguments: str, **variables: str) -> list[dict[str, Any]]:
    command = ["cargo", *arguments, "--message-format=json-render-diagnostics"]
    env = {**os.environ, **variables}
    try:
        built = subprocess.run(
            command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise ToolError(f"cargo {' '.join(arguments)} failed: {error}") from error
    return [json.loads(line) for line in built.stdout.splitlines() if line.startswith("{")]


def _executables(*arguments: str) -> list[dict[str, Any]]:
    return [message for message in _messages(*arguments) if message.get("executable")]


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
    """Return the library's, the command's and the integration tests' programs, by name."""
    return {
        _test_name(each["target"]): Path(each["executable"])
        for each in _executables(
            "test", "--workspace", "--no-run", "--lib", "--bins", "--test", "*"
        )
        if each["profile"]["test"]
    }


def _test_name(target: dict[str, Any]) -> str:
    """Targets of different kinds can share a name, as the library and the command do."""
    return f"{target['kind'][0]}-{target['name']}"


def build_extension(profile: str) -> Path:
    """Return the Python package's extension module. A release is built as maturin does it."""
    # With these it shares the dependencies that `cargo test --workspace` has built.
    as_for_tests = ["--workspace", "--lib", "--example=round_trip"]
    targets = as_for_tests if profile == "dev" else ["--package=htscope-python"]
    arguments = ["build", *targets, f"--profile={profile}"]
    built = _messages(*arguments, PYO3_BUILD_EXTENSION_MODULE="1")
    (library,) = (
        each
        for each in built
        if each.get("target", {}).get("name") == "htscope_python" and "filenames" in each
    )
    return Path(library["filenames"][0])


def build_c_library() -> Path:
    built = _messages("build", "--release", "--package=htscope-c")
    return next(
        Path(name)
        for each in built
        for name in each.get("filenames", [])
        if name.endswith("libhtscope_c.so")
    )


def build_testdata_maker() -> Path:
    return _named("make-testdata", "build", "--example", "make-testdata")
