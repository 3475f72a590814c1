"""Converts labelled boxes to the pixels of the image file, which may have been resized."""

import logging

import numpy as np

from fusedet.evaluation.dataset import Labels
from fusedet.offline.sources import Report

_log = logging.getLogger(__name__)
_OVERSHOOT = 0.1  # of an image's side; careless labelling overshoots by less


class Scaler:
    def __init__(self, is_relative: bool, report: Report) -> None:
        self._is_relative, self._report = is_relative, report
        self._resized: list[str] = []
        self._overshot: list[str] = []

    def in_pixels(self, path: str, labels: Labels, shape: tuple[int, int]) -> np.ndarray | None:
        """The objects in pixels. Reports the image and returns None if its shape has changed."""
        objects, size = labels.objects.copy(), np.array(shape[::-1])
        if self._is_relative:
            objects["box"] *= np.tile(size, 2)
        elif len(objects) and labels.size and labels.size != shape[::-1]:
            sizes = "{} x {}, but was labelled at {:g} x {:g}".format(*size, *labels.size)
            scales = size / labels.size
            # Resizing rounds each side to whole pixels.
            if abs(scales[0] - scales[1]) > (max(1, *scales) / np.array(labels.size)).sum():
                cause = (
                    "turned, perhaps by EXIF" if labels.size == shape else "cropped or stretched"
                )
                self._report(
                    path,
                    f"It is {sizes}, so it may have been {cause}. Use the image that was "
                    "labelled, or if the boxes fit this one, correct the labels' width and height.",
                )
                return None
            objects["box"] *= np.tile(scales, 2)
            self._resized.append(f"{path}, which is {sizes}")
        if (objects["box"][:, :2] + objects["box"][:, 2:] > size * (1 + _OVERSHOOT)).any():
            self._overshot.append(path)
        return objects

    def scale(self, labels: Labels, shape: tuple[int, int]) -> np.ndarray:
        """What turns a label's x and y into pixels."""
        size = np.array(shape[::-1])
        return size if self._is_relative else size / (labels.size or size)

    def warn(self) -> None:
        if self._resized:
            _log.warning(
                "Boxes were scaled to fit resized images: %s, such as %s.",
                f"{len(self._resized):,}",
                self._resized[0],
            )
        if self._overshot:
            _log.warning(
                "Labels reach well outside their images: %s, such as %s. Check that the images "
                "were not resized, and that corners were not given in place of sizes.",
                f"{len(self._overshot):,}",
                self._overshot[0],
            )
