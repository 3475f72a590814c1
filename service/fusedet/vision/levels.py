"""Scales an image's values to 8 bits, or refuses the image if their range is ambiguous."""

import cv2
import numpy as np

from fusedet.core.errors import Refusal

_OVERSHOOT = 0.1  # Resampling leaves floats a little outside 0 to 1.
# Cameras put 10 or 12 bits in a 16-bit file, unscaled. Read as 16 bits, they are nearly black.
DIMMEST_16_BITS = 1 << 12


def to_8_bits(levels: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Scales to uint8. `bits` is how many bits per value the file uses. NaN becomes black."""
    kind, bits = levels.dtype.kind, bits or 8 * levels.itemsize
    if kind == "u" and bits == 8:
        return levels
    low, high = np.fmin.reduce(levels, axis=None), np.fmax.reduce(levels, axis=None)
    if kind == "u" and bits <= 16 and not (bits == 16 and 0 < high < DIMMEST_16_BITS):
        shifted = np.empty(levels.shape, np.uint8)
        return np.right_shift(levels, bits - 8, out=shifted, casting="unsafe")
    if kind == "f" and not (low < -_OVERSHOOT or high > 1 + _OVERSHOOT):
        scaled = np.fmax(levels, 0, dtype=np.float32)
        scaled *= 255
        return np.rint(scaled, out=scaled).clip(max=255, out=scaled).astype(np.uint8)
    raise Refusal(
        "not_an_image",
        f"The range of the image's levels is ambiguous: they are {levels.dtype.name}, from "
        f"{low:g} to {high:g}, and nothing says which level is white. Scale them to the whole "
        "range of 8 or 16 unsigned bits, or to floats from 0 to 1.",
    )


def grey_to_rgb(grey: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
