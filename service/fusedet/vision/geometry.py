"""Where a picture lies in a network's input, and the way back. Both round as Ultralytics does."""

from typing import NamedTuple

import numpy as np


class Fit(NamedTuple):
    """An upright picture, resized to fit_width x fit_height and placed at left, top."""

    width: int
    height: int
    fit_width: int
    fit_height: int
    left: int
    top: int


def fit_picture(width: int, height: int, input_width: int, input_height: int) -> Fit:
    gain = min(input_width / width, input_height / height)
    fit_width, fit_height = max(round(width * gain), 1), max(round(height * gain), 1)
    left, top = (input_width - fit_width) // 2, (input_height - fit_height) // 2
    return Fit(width, height, fit_width, fit_height, left, top)


def to_picture(corners: np.ndarray, fit: Fit) -> np.ndarray:
    """From x1, y1, x2, y2 in the network's pixels to the picture's, clipped to it."""
    scaled = (corners - (fit.left, fit.top) * 2) * (
        (fit.width / fit.fit_width, fit.height / fit.fit_height) * 2
    )
    return np.minimum(np.maximum(scaled, 0), (fit.width, fit.height) * 2)
