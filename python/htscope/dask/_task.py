"""What a worker does with its share of the files."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from distributed import get_worker

from .._errors import collected_warnings
from .._native import Job
from .._profile import listen, run_job
from ._outputs import write_whole
from ._placement import Place
from ._run import Run, Timing

Pair = tuple[Path, Path]
# The place of a worker that joins during the run. It uses the CPU, as the GPUs may all be taken.
LATECOMER = Place(None, 1)


@dataclass(frozen=True)
class Operation:
    convert: Callable[[list[Path], dict[str, Any]], list[Any]]
    """Gives a result or an exception for each input."""
    save: Callable[[IO[bytes], Any], object]
    options: dict[str, Any]


def process(pairs: list[Pair], operation: Operation, places: dict[str, Place]) -> Run:
    return run_job("dask_task", lambda job: _process(pairs, operation, places, job))


def _process(pairs: list[Pair], operation: Operation, places: dict[str, Place], job: Job) -> Run:
    name, run = str(get_worker().name), Run()
    place = places.get(name, LATECOMER)
    options = place.options(operation.options)
    # Outputs that exist already are from an earlier attempt, whose worker died.
    run.written = {source: output for source, output in pairs if output.is_file()}
    left = [pair for pair in pairs if pair[0] not in run.written]
    # Only a GPU gains much from a batch. On the CPU, run files singly so that each is timed.
    batches = [left] if left and place.device is not None else [[pair] for pair in left]
    with listen(threading.get_ident()) as profile, collected_warnings() as run.warnings:
        for batch in batches:
            start = time.perf_counter()
            results = operation.convert([source for source, _ in batch], options)
            size = sum(_store(*each, operation, run) for each in zip(batch, results, strict=True))
            if done := tuple(source for source, _ in batch if source in run.written):
                run._timings.append(Timing(time.perf_counter() - start, done, size, name))
    job.count(files=len(left), failed=len(run.failed))
    run._summaries[name] = profile.summaries()
    return run


def _store(pair: Pair, result: Any, operation: Operation, run: Run) -> int:
    """Write one output, and return the size of its input. Return 0 if it fails."""
    source, output = pair
    if not isinstance(result, Exception):
        try:
            size = source.stat().st_size
            job = Job.current()
            job.during(
                "write", lambda: write_whole(output, lambda file: operation.save(file, result))
            )
            job.count(bytes_written=output.stat().st_size)
        except OSError as error:
            result = error
        else:
            run.written[source] = output
            return size
    run.failed[source] = str(result).removeprefix(f"{source}: ") or type(result).__name__
    return 0
