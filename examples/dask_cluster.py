"""Transcodes files to HTJ2K on a local Dask cluster, and reads them back as a lazy volume.

Usage: python dask_cluster.py DICOM_FILE...
"""

import sys
import tempfile

from distributed import Client

import htscope.dask

if __name__ == "__main__":
    # Client("scheduler:8786") would use a cluster of many machines in the same way.
    no_dashboard = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    client = Client(n_workers=2, host="127.0.0.1", **no_dashboard)
    with client, tempfile.TemporaryDirectory() as folder:
        print(htscope.dask.transcode_files(client, sys.argv[1:], folder, batch=2))
        volume = htscope.dask.read_series(folder, chunks=2)
        print(f"the mean of {volume.shape} is {volume.mean().compute():.1f}")
