"""Gives each GPU to one worker, and shares a host's processors among its workers' threads."""

import os
import socket
from collections import Counter
from typing import Any, NamedTuple

from dask.system import CPU_COUNT
from distributed import Client

from .._decoder import Decoder
from .._devices import devices
from .._errors import CudaError


class Survey(NamedTuple):
    name: str
    host: str
    processors: int
    threads: int
    visible_gpus: str | None
    gpu_count: int


class Place(NamedTuple):
    device: int | None
    threads: int

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the codec's options for this worker. The caller's own come first."""
        where = {"backend": "cpu"} if self.device is None else {"device": self.device}
        if self.device is not None and given.get("backend", "auto") == "auto":
            # Once CUDA has started, "auto" uses it for every batch that is large enough.
            try:
                Decoder._kept({"backend": "cuda", "device": self.device})
            except CudaError:
                where = {"backend": "cpu"}
        return {**where, "threads": self.threads, **given}


def _survey(wants_gpu: bool, dask_worker: Any) -> Survey:
    visible, count = os.environ.get("CUDA_VISIBLE_DEVICES"), len(devices()) if wants_gpu else 0
    name, threads = str(dask_worker.name), dask_worker.state.nthreads
    return Survey(name, socket.gethostname(), CPU_COUNT, threads, visible, count)


def assign(surveys: list[Survey], shares_gpus: bool) -> dict[str, Place]:
    """Workers beyond the GPUs that they see use the CPU, unless they all must have a GPU."""
    threads_on: Counter[str] = Counter()
    for each in surveys:
        threads_on[each.host] += each.threads
    taken: Counter[tuple[str, str | None]] = Counter()
    places = {}
    for each in sorted(surveys, key=lambda each: each.name):
        turn = taken[each.host, each.visible_gpus]
        taken[each.host, each.visible_gpus] += 1
        has_gpu = each.gpu_count > (0 if shares_gpus else turn)
        threads = max(each.processors // threads_on[each.host], 1)
        places[each.name] = Place(turn % each.gpu_count if has_gpu else None, threads)
    return places


def place_workers(client: Client, backend: str) -> dict[str, Place]:
    """By the workers' names, which outlast a restart."""
    surveys = client.run(_survey, backend != "cpu", on_error="ignore")
    return assign(list(surveys.values()), backend == "cuda")
