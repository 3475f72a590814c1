"""Places an image in a network's input, and maps boxes back. Both round as Ultralytics does."""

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

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.height, self.width


def place_image(
    width: int, height: int, input_width: int, input_height: int, stretch: bool = False
) -> Placement:
    if stretch:
        return Placement(width, height, input_width, input_height, 0, 0)
    gain = min(input_width / width, input_height / height)
    fit_width, fit_height = max(round(width * gain), 1), max(round(height * gain), 1)
    left, top = (input_width - fit_width) // 2, (input_height - fit_height) // 2
    return Placement(width, height, fit_width, fit_height, left, top)


def to_images(
    corners: np.ndarray, placements: Sequence[Placement], counts: Sequence[int]
) -> np.ndarray:
    """Maps boxes from the network's pixels back into their images, and clips them.

    The first `counts[0]` boxes belong to the first placement, and so on.
    """
    table = np.array([_inverse(each) for each in placements], float).reshape(-1, 3, 4)
    if len(placements) > 1:
        table = table.repeat(counts, axis=0)
    return np.minimum(np.maximum((corners - table[:, 0]) * table[:, 1], 0), table[:, 2])


def _inverse(placement: Placement) -> tuple[float, ...]:
    """The offset, the scale and the upper limit of x1, y1, x2 and y2."""
    width, height, fit_width, fit_height, left, top = placement
    scale_x, scale_y = width / fit_width, height / fit_height
    return left, top, left, top, scale_x, scale_y, scale_x, scale_y, width, height, width, height
