"""Decodes regions of a file as a batch, encodes them again, and shows where the time went.

Usage: python decode_and_encode.py FILE
"""

import sys

import htscope

source = htscope.Source(sys.argv[1])
width, height = source.info["width"] // 2, source.info["height"] // 2
quarters = [(x, y, width, height) for y in (0, height) for x in (0, width)]

with htscope.profile() as profile:
    arrays = htscope.decode_batch([htscope.Request(source, region) for region in quarters])
    files = htscope.encode_batch(arrays, quality=85, container="jph")

for array, file in zip(arrays, files, strict=True):
    print(f"{array.shape} of {array.dtype}: {len(file)} bytes")
print(profile)
