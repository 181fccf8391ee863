"""The migration of a tree, spread over a cluster."""

import time
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from distributed import Client, get_worker

from .. import _native, _source
from .._migrator import Migrator
from .._options import RunOptions, require_run_options
from .._profile import run_job
from ._placement import Place, place_workers
from ._run import Run, Timing
from ._schedule import batches_of, gather, on_a_worker, warn_of
from ._task import LATECOMER, Pair


def migrate(
    client: Client,
    source_tree: _source.Path,
    target_tree: _source.Path,
    *,
    progressive: bool = False,
    batch: int = 256,
    **options: Unpack[RunOptions],
) -> Run:
    """Mirror a tree as `htscope migrate` does, with `batch` files in a task.

    JPEG 2000 and DICOM files become HTJ2K, each compared with its source, and the rest is copied. A
    bad file does not stop the others, and a repeated run goes on where the last one stopped.
    `Run.outcomes` has what became of each file. The options are as for `Decoder`.
    """
    require_run_options(options)
    trees = Path(source_tree).absolute(), Path(target_tree).absolute()
    names = on_a_worker(client, _native.prepare_mirror, *trees)
    pairs, run = [(trees[0] / name, Path(name)) for name in names], Run()
    places = place_workers(client, options.get("backend", "auto"))
    task = partial(_process, trees, {**options, "progressive": progressive}, places)
    gather(client, task, batches_of(pairs, batch), run)
    # Preparing the mirror again removes the unfinished files of workers that were killed.
    on_a_worker(client, _native.prepare_mirror, *trees)
    for source, reason in run.failed.items():
        run.outcomes[source] = "failed", reason
    warn_of(run, len(pairs))
    return run


def _process(
    trees: tuple[Path, Path], options: dict[str, Any], places: dict[str, Place], pairs: list[Pair]
) -> Run:
    worker, run, start = str(get_worker().name), Run(), time.perf_counter()

    def work(job: _native.Job) -> int:
        migrator = Migrator._kept(places.get(worker, LATECOMER).options(options))
        rows, written_bytes = migrator._native.migrate(*trees, [name for _, name in pairs]), 0
        for name, output, outcome, size, reasons in rows:
            source = trees[0] / name
            run.outcomes[source] = outcome, "; ".join(reasons)
            if outcome == "failed":
                run.failed[source] = reasons[0]
                continue
            run.warnings.update(reasons)
            if output is not None:
                (run.skipped if outcome == "present" else run.written)[source] = trees[1] / output
                written_bytes += size * (outcome != "present")
        job.count(files=len(pairs), failed=len(run.failed))
        return written_bytes

    size = run_job("dask_task", work)
    run._summaries[worker] = {}
    if run.written:
        run._timings.append(Timing(time.perf_counter() - start, (*run.written,), size, worker))
    return run
