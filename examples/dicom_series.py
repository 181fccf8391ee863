"""Reads a DICOM series as one volume, and one of its files through pydicom.

Usage: python dicom_series.py FILE...
"""

import sys

from pydicom.pixels.utils import pixel_array

import htscope

volume = htscope.read_series(sys.argv[1:])
print(f"the volume is {volume.shape} of {volume.dtype}, from {volume.min()} to {volume.max()}")

htscope.register_pydicom()
print(f"the first file is {pixel_array(sys.argv[1], decoding_plugin='htscope').shape}")
