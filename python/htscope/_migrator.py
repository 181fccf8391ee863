"""Moving DICOM files and trees to HTJ2K, with each output compared with its source."""

from typing import Unpack

from . import _native
from ._codec import Codec
from ._options import MigrateOptions


class Migrator(Codec[_native.Migrator]):
    def __init__(self, **options: Unpack[MigrateOptions]) -> None:
        super().__init__(_native.Migrator, options)
