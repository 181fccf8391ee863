"""Hands the files to a cluster in batches, and gathers what became of them."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, as_completed

from .. import _source
from .._errors import InputError, warn
from . import _outputs
from ._placement import place_workers
from ._run import Run
from ._task import Operation, Pair, process

Inputs = Iterable[_source.Path]
# These options do not change an output's pixels, so a repeated run may change them.
RESOURCES = {"backend", "device", "threads", "max_memory", "unfused"}


def pair_up(inputs: Inputs, folder: _source.Path, name_for: Callable[[Path], str]) -> list[Pair]:
    if isinstance(inputs, str | os.PathLike):
        raise TypeError("inputs is a list of files, such as sorted(Path(folder).glob('*.jph'))")
    sources: dict[Path, Path] = {}
    for source in (Path(each).absolute() for each in inputs):
        output = Path(folder, name_for(source)).absolute()
        if sources.setdefault(output, source) != source:
            cause = f"{sources[output]} and {source} would both be written to {output}"
            raise InputError(f"{cause}; write them to separate folders")
    return [(source, output) for output, source in sources.items()]


def run_all(
    client: Client, pairs: list[Pair], operation: Operation, batch: int, settings: dict[str, Any]
) -> Run:
    """Process all pairs. `settings` and the operation's options determine the outputs' content."""
    if not batches_of(pairs, batch):
        return Run()
    folder, options = pairs[0][1].parent, operation.options
    settings = settings | {name: options[name] for name in options.keys() - RESOURCES}
    finished = on_a_worker(client, _outputs.prepare, folder, settings, pairs)
    run = Run(skipped={source: output for source, output in pairs if output in finished})
    left = [pair for pair in pairs if pair[1] not in finished]
    places = place_workers(client, options.get("backend", "auto")) if left else {}
    task = partial(process, operation=operation, places=places)
    gather(client, task, batches_of(left, batch), run)
    on_a_worker(client, _outputs.remove_unfinished, folder, [output for _, output in pairs])
    warn_of(run, len(pairs))
    return run


def batches_of(pairs: list[Pair], batch: int) -> list[list[Pair]]:
    if batch < 1:
        raise InputError(f"batch={batch} is not possible; give 1 or more files")
    return [pairs[first : first + batch] for first in range(0, len(pairs), batch)]


def on_a_worker(client: Client, function: Callable[..., Any], *arguments: object) -> Any:
    return client.submit(partial(function, *arguments), pure=False).result()


def warn_of(run: Run, file_count: int) -> None:
    for message in sorted(run.warnings):
        warn(message)
    if run.failed:
        source, why = next(iter(run.failed.items()))
        warn(f"{len(run.failed)} of {file_count} files failed; see Run.failed. {source}: {why}")


def gather(
    client: Client, task: Callable[[list[Pair]], Run], batches: list[list[Pair]], run: Run
) -> None:
    futures = client.map(task, batches, key="htscope", pure=False)
    suspects: list[Pair] = []
    try:
        batch_of = dict(zip(futures, batches, strict=True))
        for future in as_completed(futures):
            try:
                run._add(future.result())
            except KilledWorker:
                suspects += batch_of[future]
    finally:
        # After Ctrl-C, the cluster should not go on.
        client.cancel(futures)
    # A worker's death fails every task on it, so retry each file alone to find the culprit.
    for pair in suspects:
        try:
            run._add(client.submit(task, [pair], pure=False).result())
        except KilledWorker:
            run.failed[pair[0]] = "each worker that took it died; see their logs and memory limits"
