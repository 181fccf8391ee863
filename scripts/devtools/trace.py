"""Checks that Perfetto's trace processor loads htscope's traces whole."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from . import fetch
from .commands import ToolError, run
from .timing import claim

QUERIES = (
    # An arrow that finds no slice is only "info" to Perfetto.
    "select group_concat(name || '=' || value) from stats where value > 0 and"
    " (severity != 'info' or name glob 'flow_*' or name glob '*misplaced*')",
    "select count(*) from slice",
    "select count(*) from flow",
    "select count(*) from slice where category = 'operation'",
    "select count(*) from slice as child join slice as parent on child.parent_id = parent.id"
    " where child.ts < parent.ts or child.ts + child.dur > parent.ts + parent.dur",
)


def check_file(trace: Path, label: str, operations: int | None = None) -> str:
    """Return a claim: no import error, and every slice and arrow of the file, properly nested."""
    query = Path(__file__).with_name("trace_query.js")
    answers = run(["node", query, fetch.perfetto_ui(), trace, *QUERIES]).splitlines()
    errors, *counts = answers[-len(QUERIES) :]
    slices, arrows, calls, misnested = map(int, counts)
    written = Counter(event["ph"] for event in json.loads(trace.read_bytes())["traceEvents"])
    complete = (slices, arrows) == (written["X"], written["s"]) and operations in (None, calls)
    return claim(
        complete and calls > 0 and not errors and misnested == 0,
        f"{label}: {calls} operations, {slices} of {written['X']} slices, "
        f"{arrows} of {written['s']} arrows, {misnested} misnested, errors: {errors or 'none'}",
    )


def _record(command: list[str | Path], trace: Path, kill: bool) -> None:
    env = {**os.environ, "J2K_CUDA_TRACE": str(trace)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
        if process.stdout is None or process.stdout.readline() != "idle\n":
            raise ToolError("the traced operations failed")
        if kill:
            process.kill()
            process.wait()


def check(bench: Path, workloads: Path, backend: str) -> list[str]:
    claims = []
    for label, operations, kill in (("a normal exit", 10_000, False), ("a kill", 160, True)):
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch, "trace.json")
            _record([bench, workloads, "traced", backend, str(operations)], trace, kill)
            claims.append(check_file(trace, f"{backend} trace after {label}", operations))
    return claims
