"""Re-codes a dataset as a new one whose pixels are HTJ2K."""

import copy
import io

import pydicom
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian

from .._errors import warn
from .._migrator import Migrator
from .._native import Job
from .._options import MigrateOptions

PREAMBLE_BYTES = 128


def recode(dataset: Dataset, options: MigrateOptions, job: Job) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"a {type(dataset).__name__} is no dataset; read it with pydicom.dcmread")
    source = job.during("read", lambda: _as_file(dataset))
    output, warnings = Migrator._kept(options)._native.recode(source)
    job.count(files=1, bytes_read=len(source), bytes_written=len(output))
    for message in warnings:
        warn(message)
    return job.during("write", lambda: pydicom.dcmread(io.BytesIO(output)))


def _as_file(dataset: Dataset) -> bytes:
    """Write the dataset as a file. Any missing meta information is added to a copy of it."""
    whole, meta = copy.deepcopy(dataset), FileMetaDataset()
    meta.update(getattr(whole, "file_meta", None) or {})
    meta.setdefault("TransferSyntaxUID", ExplicitVRLittleEndian)
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if keyword in dataset:
            meta.setdefault(f"MediaStorage{keyword}", dataset[keyword].value)
    meta.setdefault("FileMetaInformationVersion", b"\0\1")
    meta.setdefault("ImplementationClassUID", pydicom.uid.PYDICOM_IMPLEMENTATION_UID)
    meta.add_new("FileMetaInformationGroupLength", "UL", 0)
    whole.file_meta = meta
    whole.preamble = getattr(dataset, "preamble", None) or bytes(PREAMBLE_BYTES)
    file = io.BytesIO()
    pydicom.dcmwrite(file, whole)
    return file.getvalue()
