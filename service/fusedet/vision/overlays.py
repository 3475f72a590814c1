"""Draws masks and keypoints on a copy of an image. The first object ends up on top."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

Colour = tuple[int, int, int]
_OPACITY = 0.45
# Masks are painted at no more than this size, so that a thousand on a huge image stay cheap.
_MAX_LAYER_PIXELS = 2_100_000
# The limbs between COCO's 17 keypoints. shapes.js has the same list.
_COCO_POINTS = 17
_LIMBS = [(0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10), (5, 11), (6, 12)]
_LIMBS += [(11, 12), (11, 13), (13, 15), (12, 14), (14, 16)]


def tint_polygons(
    pixels: np.ndarray, polygons: Sequence[np.ndarray], colours: Sequence[Colour]
) -> np.ndarray:
    height, width = pixels.shape[:2]
    scale = min(math.sqrt(_MAX_LAYER_PIXELS / (height * width)), 1)
    size = math.ceil(width * scale), math.ceil(height * scale)
    palette = [(0, 0, 0), *dict.fromkeys(colours)]
    layer = np.zeros(size[::-1], np.uint16)  # positions in the palette
    for polygon, colour in zip(polygons[::-1], colours[::-1], strict=True):
        points = (polygon * size / (width, height)).round().astype(np.int32)
        cv2.fillPoly(layer, [points], (palette.index(colour),))
    tint, covered = (
        cv2.resize(each, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        for each in (np.array(palette, np.uint8)[layer], (layer > 0).view(np.uint8))
    )
    cv2.addWeighted(tint, _OPACITY, pixels, 1 - _OPACITY, 0, dst=tint)
    return cv2.copyTo(pixels, 1 - covered, tint)


def draw_keypoints(
    pixels: np.ndarray, keypoints: np.ndarray, colours: Sequence[Colour], min_visible: float
) -> np.ndarray:
    """`keypoints` is [objects, points, 2 or 3]. Those that are probably hidden are left out."""
    pixels, thickness = pixels.copy(), max(round(math.sqrt(pixels.size / 3) / 400), 1)
    for points, colour in zip(keypoints[::-1], colours[::-1], strict=True):
        places = points[:, :2].round().astype(int).tolist()
        is_shown = (points[:, 2:] >= min_visible).all(axis=1)
        for one, other in _LIMBS if len(points) == _COCO_POINTS else ():
            if is_shown[one] and is_shown[other]:
                cv2.line(pixels, places[one], places[other], colour, thickness, cv2.LINE_AA)
        for at in np.flatnonzero(is_shown):
            cv2.circle(pixels, places[at], 2 * thickness + 1, colour, cv2.FILLED, cv2.LINE_AA)
    return pixels
