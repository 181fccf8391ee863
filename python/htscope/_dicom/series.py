"""Lists the slices of a series in their order, from the headers alone."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames

from .._errors import InputError, warn
from .._native import Job
from .._source import Request, Source
from .headers import FORMAT, Instance, damaged_header, read_instances
from .positions import (
    PER_FRAME_GROUPS,
    TOLERANCE,
    Plane,
    distinct_distances,
    plane_of_image,
    planes_of_frames,
    stack_of,
)
from .volume import Slice, SliceFormat, Uncompressed

if TYPE_CHECKING:
    from . import Instances

# A step between slices that is over this many times the smallest suggests a missing slice.
GAP = 1.5
REMEDY = "list the files that belong together, or give sort=False to stack them as they come"


def list_slices(
    given: "Instances", sort: bool, rescales: bool = False, wants_geometry: bool = False
) -> tuple[list[Instance], list[Slice], SliceFormat]:
    instances = read_instances(given, rescales or wants_geometry)
    Job.current().count(files=len(instances))
    if not instances:
        raise InputError(
            "the series has no file with pixels; name the folder that holds the files themselves"
        )
    if sort:
        _require_same(
            instances, "series", lambda each: each.header.get("SeriesInstanceUID"), REMEDY
        )
    coded = [each for each in instances if each.is_coded]
    _require_same(coded or instances, "size or type", _format_of, "read them apart")
    common = _format_of((coded or instances)[0])
    if 0 < len(coded) < len(instances):
        _require_same(instances, "size or type", _decoded_format_of, "read them apart")
    slices = _sorted(instances) if sort else _all_frames(instances)
    scales = {
        (each.header.get("RescaleSlope"), each.header.get("RescaleIntercept")) for each in instances
    }
    if len(scales) > 1 and not rescales:
        warn(
            "the slices differ in Rescale Slope or Intercept, so their stored values do not "
            "compare; rescale=True applies them"
        )
    if common.signed and common.samples > 1:
        warn(
            "the header marks colours as signed, which DICOM's never are; they come as pydicom "
            "gives them, so view the array as unsigned"
        )
    return instances, slices, common


def _format_of(instance: Instance) -> SliceFormat:
    values = SliceFormat._make(map(instance.header.get, FORMAT))
    if None in values:
        cause = f"the header lacks {FORMAT[values.index(None)]}"
        raise InputError(f"{instance.name}: {cause}; leave out what is no image")
    return values


def _decoded_format_of(instance: Instance) -> SliceFormat:
    """Return the format after decoding, in which all three-sample slices count as RGB.

    Compression changes the Photometric Interpretation, but the decoded colours are the same.
    """
    stored = _format_of(instance)
    return stored._replace(photometric="RGB") if stored.samples == 3 else stored


def _require_same(
    instances: list[Instance], what: str, value_of: Callable[[Instance], object], remedy: str
) -> None:
    first = value_of(instances[0])
    for other in instances:
        if value_of(other) != first:
            cause = f"{instances[0].name} and {other.name} differ in their {what}"
            raise InputError(f"{cause} ({first} and {value_of(other)}); {remedy}")


def _sorted(instances: list[Instance]) -> list[Slice]:
    """Sort the slices. Frame positions come first, as enhanced files can share one stack."""
    if (stack := _frames_by_position(instances)) is not None:
        return stack
    if len(instances) == 1:
        return _all_frames(instances)
    ordered = _in_order(instances)
    return [frame for each in ordered for frame in _frames_by_position([each]) or _frames(each)]


def _frames_by_position(instances: list[Instance]) -> list[Slice] | None:
    """Return all frames sorted by position, or None unless each has a distinct position."""
    if PER_FRAME_GROUPS not in instances[0].header:
        return None
    planes: list[Plane] = []
    for name, header, *_ in instances:
        try:
            own = planes_of_frames(header)
        except MemoryError:
            raise
        except Exception as error:
            raise damaged_header(name) from error
        if not own:
            return None
        planes += own
    if (places := distinct_distances(planes)) is None:
        return None
    frames = _all_frames(instances)
    order = sorted(range(len(frames)), key=places.__getitem__)
    _warn_of_gap([places[index] for index in order], [frames[index].name for index in order])
    return [frames[index] for index in order]


def _warn_of_gap(places: list[float], names: list[str]) -> None:
    steps = np.diff(places)
    if steps.size and steps.max() > GAP * steps.min():
        warn(f"the slices are unevenly spaced; one may be missing after {names[steps.argmax()]}")


def _in_order(instances: list[Instance]) -> list[Instance]:
    places, what = _positions(instances), "position"
    if places is None:
        places, what = [each.header.get("InstanceNumber") for each in instances], "Instance Number"
    if None in places:
        cause = "has neither a position nor an Instance Number"
        raise InputError(f"{instances[places.index(None)].name} {cause}; {REMEDY}")
    order = sorted(range(len(instances)), key=places.__getitem__)
    for one, other in zip(order, order[1:], strict=False):
        if places[other] - places[one] < TOLERANCE:
            names = f"{instances[one].name} and {instances[other].name}"
            raise InputError(f"{names} have the same {what}; {REMEDY}")
    if what == "position":
        _warn_of_gap([places[index] for index in order], [instances[index].name for index in order])
    return [instances[index] for index in order]


def _positions(instances: list[Instance]) -> list[Any] | None:
    """Return each slice's distance along their common normal, if all state it."""
    stack = stack_of([plane_of_image(each.header) for each in instances])
    if stack is not None and stack.first_oblique is not None:
        other = instances[stack.first_oblique]
        raise InputError(f"{instances[0].name} and {other.name} are not parallel; {REMEDY}")
    return stack.distances if stack else None


def _all_frames(instances: list[Instance]) -> list[Slice]:
    return [frame for each in instances for frame in _frames(each)]


def _frames(instance: Instance) -> list[Slice]:
    parts = enumerate(_parts(instance))
    return [Slice(part, instance.name, instance.number, frame) for frame, part in parts]


def _parts(instance: Instance) -> Iterator[Request | Uncompressed]:
    name, header, path, is_coded, _ = instance
    count = int(header.get("NumberOfFrames") or 1)
    if path is not None and count > 1 and count > Path(path).stat().st_size:
        raise InputError(f"{name}: it cannot hold {count} frames; get an intact copy")
    if path is None and "PixelData" not in header:
        raise InputError(f"{name}: it has no Pixel Data; read it whole, or give its path")
    if not is_coded:
        if isinstance(header, Dataset) and path is None and count > 8 * len(header.PixelData):
            raise InputError(f"{name}: it cannot hold {count} frames; get an intact copy")
        yield from (Uncompressed(path or header, frame) for frame in range(count))
    elif path is not None and count == 1:
        yield Request(path)
    elif path is not None:
        source = Source(path)
        yield from (Request(source, frame=frame) for frame in range(count))
    else:
        assert isinstance(header, Dataset)
        table = header.get("ExtendedOffsetTable"), header.get("ExtendedOffsetTableLengths")
        frames = list(
            generate_frames(
                header.PixelData,
                number_of_frames=count,
                extended_offsets=table if all(table) else None,
            )
        )
        if len(frames) < count:
            raise InputError(f"{name}: it has {len(frames)} of {count} frames; get an intact copy")
        yield from map(Request, frames[:count])
