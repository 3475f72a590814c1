"""Where an image lies in a network's input, and the way back. Both round as Ultralytics does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Placement(NamedTuple):
    """An upright image, resized to fit_width x fit_height and placed at left, top."""

    width: int
    height: int
    fit_width: int
    fit_height: int
    left: int
    top: int


def place_image(
    width: int, height: int, input_width: int, input_height: int, stretch: bool = False
) -> Placement:
    if stretch:
        return Placement(width, height, input_width, input_height, 0, 0)
    gain = min(input_width / width, input_height / height)
    fit_width, fit_height = max(round(width * gain), 1), max(round(height * gain), 1)
    left, top = (input_width - fit_width) // 2, (input_height - fit_height) // 2
    return Placement(width, height, fit_width, fit_height, left, top)


def to_image(rows: np.ndarray, fit: Placement) -> np.ndarray:
    """Moves x1, y1, x2, y2, confidence, class from the network's pixels into the image."""
    return _move(rows, *np.array(_way_back(fit)).reshape(3, 6))


def to_images(found: Sequence[np.ndarray], fits: Sequence[Placement]) -> np.ndarray:
    """As `to_picture`, for many at once. The rows follow each other."""
    ways = np.array([_way_back(fit) for fit in fits]).reshape(-1, 3, 6)
    start, scale, end = ways.repeat([len(rows) for rows in found], axis=0).transpose(1, 0, 2)
    return _move(np.concatenate([np.empty((0, 6)), *found]), start, scale, end)


def _way_back(fit: Placement) -> tuple[float, ...]:
    width, height, fit_width, fit_height, left, top = fit
    across, down = width / fit_width, height / fit_height
    return (
        *(left, top, left, top, 0, 0),
        *(across, down, across, down, 1, 1),
        *(width, height, width, height, 1, np.inf),
    )


def _move(rows: np.ndarray, start: np.ndarray, scale: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum((rows - start) * scale, 0), end)
