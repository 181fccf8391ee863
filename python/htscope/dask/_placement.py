"""Gives each GPU to one worker, and shares a host's processors among its workers' threads."""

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
    gpus: list[str]
    """The GPUs' UUIDs, in the worker's own order. Under Slurm, every worker's GPU is number 0."""


class Place(NamedTuple):
    device: int | None
    threads: int

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the codec's options for this worker. The caller's options take precedence."""
        where = {"backend": "cpu"} if self.device is None else {"device": self.device}
        if self.device is not None and given.get("backend", "auto") == "auto":
            # Once CUDA has started, "auto" uses it for every batch that is large enough.
            try:
                Decoder._kept({"backend": "cuda", "device": self.device})
            except CudaError:
                where = {"backend": "cpu"}
        return {**where, "threads": self.threads, **given}


def _survey(wants_gpu: bool, dask_worker: Any) -> Survey:
    gpus = [device["uuid"] for device in devices()] if wants_gpu else []
    name, threads = str(dask_worker.name), dask_worker.state.nthreads
    return Survey(name, socket.gethostname(), CPU_COUNT, threads, gpus)


def assign(surveys: list[Survey], shares_gpus: bool) -> dict[str, Place]:
    """Give each worker a GPU and a thread count.

    A worker whose GPUs are all taken uses the CPU, unless `shares_gpus` is true.
    """
    threads_on: Counter[str] = Counter()
    for each in surveys:
        threads_on[each.host] += each.threads
    workers_on: Counter[str] = Counter()
    places = {}
    # Workers with the fewest GPUs choose first, so that no other worker takes their only one.
    for each in sorted(surveys, key=lambda each: (len(each.gpus), each.name)):
        device, gpu = None, min(each.gpus, key=workers_on.__getitem__, default=None)
        if gpu is not None and (shares_gpus or not workers_on[gpu]):
            device = each.gpus.index(gpu)
            workers_on[gpu] += 1
        places[each.name] = Place(device, max(each.processors // threads_on[each.host], 1))
    return places


def place_workers(client: Client, backend: str) -> dict[str, Place]:
    """Return each worker's place, keyed by its name, which stays the same after a restart."""
    surveys = client.run(_survey, backend in ("auto", "cuda"), on_error="ignore")
    return assign(list(surveys.values()), backend == "cuda")
