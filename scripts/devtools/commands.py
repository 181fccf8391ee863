"""Runs other programs, and turns their failures into one kind of error."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

Command = Sequence[str | Path]


class ToolError(Exception):
    """A failure whose message says all that the user needs."""


class Finished(NamedTuple):
    status: int
    output: str

    def tail(self, lines: int = 25) -> str:
        return "\n".join(self.output.strip().splitlines()[-lines:])


def attempt(
    command: Command,
    env: Mapping[str, str | Path] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
) -> Finished:
    """Run a command with extra environment variables, and collect both of its streams."""
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            # A group of its own, so that a time limit ends its children too.
            process_group=0 if timeout else None,
        )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        output = process.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        output = f"{process.communicate()[0]}\nno result within {timeout:g} s"
    return Finished(process.returncode, output)


def run(
    command: Command, env: Mapping[str, str | Path] | None = None, timeout: float | None = None
) -> str:
    """Return the output of a command that must succeed."""
    finished = attempt(command, env, timeout=timeout)
    if finished.status != 0:
        shown = " ".join(map(str, command))
        raise ToolError(f"{shown} ended with status {finished.status}:\n{finished.tail()}")
    return finished.output


def peak_bytes(command: Command) -> int:
    """Return the most memory that a command, which must succeed, has held."""
    # A child inherits its parent's peak memory, so the command is started from a small shell.
    watch = '"$@" & while kill -0 $! 2>/dev/null; do grep -s VmHWM /proc/$!/status; done; wait $!'
    lines = run(["bash", "-c", watch, "bash", *command]).splitlines()
    return 1024 * max(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def cuda_tool(name: str) -> Path | None:
    """Find a program of the CUDA toolkit."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = shutil.which(name) or shutil.which(name, path=toolkit / "bin")
    return Path(found) if found else None


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except ToolError as error:
        sys.exit(f"error: {error}")
