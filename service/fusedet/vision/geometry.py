"""Places an image in a network's input, rounding as Ultralytics does."""

import functools
from typing import NamedTuple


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
