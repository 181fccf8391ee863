"""Writes scikit-image's larger photographs as NumPy arrays.

Usage: photographs.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from skimage import data

GREY = ("camera", "moon", "gravel")
COLOUR = ("astronaut", "immunohistochemistry", "hubble_deep_field", "retina")

if __name__ == "__main__":
    for name in GREY + COLOUR:
        np.save(Path(sys.argv[1], name), getattr(data, name)())
