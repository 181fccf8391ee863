"""Between htscope's pictures and Pillow's modes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .._native import Appearance

_OF_BYTES = {
    ("grey", 1, False): "L",
    ("grey", 2, True): "LA",
    ("rgb", 3, False): "RGB",
    ("rgb", 4, True): "RGBA",
    ("cmyk", 4, False): "CMYK",
}
SAVED = {"1", "L", "LA", "RGB", "RGBA", "I;16", "I;16L", "I;16B", "I", "F"}


def mode_of(appearance: "Appearance") -> str | None:
    """Return None if Pillow has no mode for the picture."""
    depths = appearance["depths"]
    mode = _OF_BYTES.get((appearance["space"], len(depths), appearance["has_alpha"]))
    if mode == "L":
        bits, _, is_float = depths[0]
        return "F" if is_float else "I" if bits > 16 else "I;16" if bits > 8 else mode
    return None if is_deep(appearance) else mode


def is_deep(appearance: "Appearance") -> bool:
    return any(is_float or bits > 16 for bits, _, is_float in appearance["depths"])


def in_mode(channels: list[NDArray[Any]], appearance: "Appearance", mode: str) -> NDArray[Any]:
    """Return the interleaved samples, with the values that Pillow's own decoder gives them."""
    if mode == "F":
        return channels[0].astype("<f4")
    if mode == "I":
        if channels[0].max() > np.iinfo(np.int32).max:
            raise OSError("Pillow's mode I cannot hold these samples; use htscope.decode()")
        return channels[0].astype("<i4")
    held = 16 if mode == "I;16" else 8
    pixels = np.empty((*channels[0].shape, len(channels)), f"<u{held // 8}")
    for index, (bits, is_signed, _) in enumerate(appearance["depths"]):
        samples = channels[index]
        if bits != held or is_signed:
            levels = samples.astype(np.int32) + (is_signed << bits - 1)
            samples = np.minimum((levels << held) + (1 << bits - 1) >> bits, (1 << held) - 1)
        pixels[..., index] = samples
    return pixels
