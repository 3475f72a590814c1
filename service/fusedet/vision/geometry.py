"""Places an image in a network's input, rounding as the model's own library does."""

import functools
from typing import NamedTuple

import numpy as np


class Placement(NamedTuple):
    """An upright image, resized to resized_width x resized_height and placed at left, top."""

    width: int
    height: int
    resized_width: int
    resized_height: int
    left: int
    top: int

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.height, self.width

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Maps x and y, in the last axis, from the network's pixels to the image's."""
        scale = self.width / self.resized_width, self.height / self.resized_height
        return (points - (self.left, self.top)) * scale


@functools.lru_cache(1024)
def place_image(
    width: int, height: int, input_width: int, input_height: int, stretch: bool = False
) -> Placement:
    if stretch:
        return Placement(width, height, input_width, input_height, 0, 0)
    gain = min(input_width / width, input_height / height)
    resized_width, resized_height = max(round(width * gain), 1), max(round(height * gain), 1)
    left, top = (input_width - resized_width) // 2, (input_height - resized_height) // 2
    return Placement(width, height, resized_width, resized_height, left, top)


def place_crop(width: int, height: int, size: tuple[int, int], crop: float) -> Placement:
    """A classifier's central crop of `size` (height, width), rounded as torchvision and timm do."""
    new_height, new_width = (int(side / crop) for side in size)
    if width * new_height <= height * new_width:
        new_height = new_width * height // width
    else:
        new_width = new_height * width // height
    left, top = round((new_width - size[1]) / 2), round((new_height - size[0]) / 2)
    return Placement(width, height, new_width, new_height, -left, -top)


@functools.lru_cache(1024)
def best_input_size(height: int, width: int, sizes: tuple[tuple[int, int], ...]) -> tuple[int, int]:
    """Of the (height, width) pairs in which the image is largest, the one with least padding."""

    def rank(size: tuple[int, int]) -> tuple[int, int]:
        place = place_image(width, height, size[1], size[0])
        return -place.resized_width * place.resized_height, size[0] * size[1]

    return min(sizes, key=rank)
