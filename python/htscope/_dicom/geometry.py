"""Where a volume's voxels lie in the patient, and the scale of their values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_modality_lut

from .._errors import warn
from . import Geometry
from .headers import Instance, damaged_header
from .positions import Plane, frame_value, stack_of
from .volume import Slice

# A slice may lie up to this fraction of a step away from where the affine puts it.
EVENNESS = 0.05


def _values(
    instances: list[Instance], slices: Sequence[Slice], macro: str, keyword: str
) -> list[Any]:
    """Return an element's value for each slice. In an enhanced file it is within `macro`."""
    values = []
    for each in slices:
        try:
            values.append(frame_value(instances[each.instance].header, each.frame, macro, keyword))
        except MemoryError:
            raise
        except Exception as error:
            raise damaged_header(each.name) from error
    return values


def _common(values: list[Any], count: int) -> NDArray[np.float64] | None:
    """Return the positive numbers that all slices state, or None."""
    try:
        numbers = np.array(values, float).reshape(len(values), count)
    except (TypeError, ValueError):
        return None
    is_usable = (numbers > 0).all() and np.isfinite(numbers).all()
    return numbers[0] if is_usable and np.allclose(numbers, numbers[0], rtol=1e-3) else None


def geometry_of(instances: list[Instance], slices: Sequence[Slice], reduce: int) -> Geometry:
    def values(macro: str, keyword: str) -> list[Any]:
        return _values(instances, slices, macro, keyword)

    order = [(instances[each.instance].given, each.frame) for each in slices]
    in_plane = _common(values("PixelMeasuresSequence", "PixelSpacing"), 2)
    axes = values("PlaneOrientationSequence", "ImageOrientationPatient")
    corners = values("PlanePositionSequence", "ImagePositionPatient")
    stack = stack_of([Plane(*each) for each in zip(axes, corners, strict=True)])
    stated = (
        _common(values("PixelMeasuresSequence", keyword), 1)
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    between = next((float(each[0]) for each in stated if each is not None), None)
    step = None
    if stack is not None and stack.first_oblique is None:
        across, down = np.array(axes[0], float).reshape(2, 3)
        step = _step(np.array(corners, float), np.cross(across, down) * (between or 1))
        if len(slices) > 1:
            depth = abs(stack.distances[-1] - stack.distances[0])
            between = None if step is None else depth / (len(slices) - 1)
    if in_plane is None:
        return Geometry((between, None, None), None, order)
    # A reduced image's first sample lies where the first of the full one does.
    rows, columns = (in_plane * 2**reduce).tolist()
    affine = None
    if step is not None:
        affine = np.eye(4)
        affine[:3] = np.array([step, down * rows, across * columns, corners[0]], float).T
    return Geometry((between, rows, columns), affine, order)


def _step(corners: NDArray[Any], for_one_slice: NDArray[Any]) -> NDArray[Any] | None:
    """Return the vector from one slice to the next. With a tilted gantry it is not their normal."""
    if len(corners) == 1:
        return for_one_slice
    step: NDArray[Any] = (corners[-1] - corners[0]) / (len(corners) - 1)
    misses = corners - corners[0] - np.outer(np.arange(len(corners)), step)
    if np.linalg.norm(misses, axis=1).max() >= EVENNESS * np.linalg.norm(step):
        warn("the slices are not evenly spaced, so no affine describes them; resample them")
        return None
    return step


def rescaled(
    volume: NDArray[Any], instances: list[Instance], slices: Sequence[Slice]
) -> NDArray[np.float32]:
    """Apply each slice's own Modality LUT, or its Rescale Slope and Intercept."""
    slopes, intercepts = (
        _values(instances, slices, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    result = np.empty(volume.shape, np.float32)
    for number, each in enumerate(slices):
        header, slope, intercept = (
            instances[each.instance].header,
            slopes[number],
            intercepts[number],
        )
        if isinstance(header, Dataset) and header.get("ModalityLUTSequence"):
            result[number] = apply_modality_lut(volume[number], header)
            continue
        try:
            slope, intercept = float(1 if slope is None else slope), float(intercept or 0)
        except (TypeError, ValueError) as error:
            raise damaged_header(each.name) from error
        result[number] = volume[number] * slope + intercept
    return result
