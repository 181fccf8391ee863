"""Where slices lie along their common normal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset

# Headers round their positions (in millimetres) and their direction cosines.
TOLERANCE = 1e-3
# The elements of an enhanced file that hold its frames' planes.
PER_FRAME_GROUPS = "PerFrameFunctionalGroupsSequence"
FUNCTIONAL_GROUPS = ["SharedFunctionalGroupsSequence", PER_FRAME_GROUPS]

# Both types give an element's value by its keyword.
Header = Dataset | dict[str, Any]


class Plane(NamedTuple):
    """A slice's orientation and position as the header has them: perhaps None or malformed."""

    axes: Any
    corner: Any


class Stack(NamedTuple):
    distances: list[float]
    """Each plane's distance along the normal of the first plane."""
    first_oblique: int | None
    """The index of the first plane that is not parallel to plane 0."""


def plane_of_image(header: Header) -> Plane:
    return Plane(header.get("ImageOrientationPatient"), header.get("ImagePositionPatient"))


def frame_value(header: Header, frame: int, macro: str, keyword: str) -> Any:
    """Return an element of an enhanced file's functional group `macro`, or else the file's own."""
    shared, per_frame = (header.get(name) or [] for name in FUNCTIONAL_GROUPS)
    own = [per_frame[frame]] if frame < len(per_frame) else []
    items = (item for groups in (*own, *shared) for item in groups.get(macro) or [])
    return next(items, header).get(keyword)


def planes_of_frames(header: Header) -> list[Plane]:
    """Return a plane for each frame of an enhanced file, and an empty list for any other file."""
    count = int(header.get("NumberOfFrames") or 1)
    if len(header.get(PER_FRAME_GROUPS) or []) != count:
        return []
    return [
        Plane(
            frame_value(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient"),
            frame_value(header, frame, "PlanePositionSequence", "ImagePositionPatient"),
        )
        for frame in range(count)
    ]


def stack_of(planes: Sequence[Plane]) -> Stack | None:
    """Return the planes as a stack, or None unless all of them are fully stated."""
    try:
        axes = np.array([each.axes for each in planes], float)
        corners = np.array([each.corner for each in planes], float)
    except (TypeError, ValueError):
        return None
    if axes.shape[1:] != (6,) or corners.shape[1:] != (3,) or not np.isfinite(corners).all():
        return None
    oblique = np.flatnonzero(~np.isclose(axes, axes[0], rtol=0, atol=TOLERANCE).all(axis=1))
    distances = corners @ np.cross(axes[0, :3], axes[0, 3:])
    return Stack(distances.tolist(), int(oblique[0]) if oblique.size else None)


def distinct_distances(planes: Sequence[Plane]) -> list[float] | None:
    """Return the planes' distances, or None unless they are parallel and no two coincide."""
    stack = stack_of(planes)
    if stack is None or stack.first_oblique is not None:
        return None
    return stack.distances if (np.diff(sorted(stack.distances)) >= TOLERANCE).all() else None
