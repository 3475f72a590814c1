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


def to_picture(rows: np.ndarray, fit: Fit) -> np.ndarray:
    """Moves x1, y1, x2, y2, confidence, class from the network's pixels into the picture."""
    width, height, fit_width, fit_height, left, top = fit
    across, down = width / fit_width, height / fit_height
    start, scale, end = np.array(
        (
            *(left, top, left, top, 0, 0),
            *(across, down, across, down, 1, 1),
            *(width, height, width, height, 1, np.inf),
        )
    ).reshape(3, 6)
    return np.minimum(np.maximum((rows - start) * scale, 0), end)
