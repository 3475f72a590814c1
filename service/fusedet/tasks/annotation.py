"""Draws an image's results on it: masks and keypoints first, then boxes and labels."""

import numpy as np
from PIL.Image import Image

from fusedet.tasks.detections import MIN_VISIBLE, Detections
from fusedet.vision.drawing import Mark, class_colour, draw_detections, lay_out
from fusedet.vision.overlays import draw_keypoints, tint_polygons


def annotate(pixels: np.ndarray, found: Detections) -> Image:
    """Masks are drawn from their outlines. `pixels` is left as it is."""
    if found.segments:
        pixels = tint_polygons(pixels, found.segments, _colours(found))
    if found.keypoints is not None:
        pixels = draw_keypoints(pixels, found.keypoints, _colours(found), MIN_VISIBLE)
    return draw_detections(pixels, found, found.track_ids, found.corners)


def marks_for(found: Detections) -> list[Mark] | None:
    """All that `annotate` draws, or None if there are shapes other than upright boxes."""
    if found.segments or found.keypoints is not None or found.corners is not None:
        return None
    return lay_out(found.shape[::-1], found, found.track_ids)


def _colours(found: Detections) -> list[tuple[int, int, int]]:
    return list(map(class_colour, found.class_ids.tolist()))
